package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/control/rundir"
)

// A Client talks to the daemon that owns a run directory. It connects anew for each request.
type Client struct{ runDir string }

// NewClient returns a client.
func NewClient(runDir string) *Client { return &Client{runDir} }

// Status returns the daemon's state.
func (c *Client) Status(ctx context.Context) (status api.Status, err error) {
	err = c.do(ctx, clientTimeout, "/v1/status", nil, into(&status))
	return status, err
}

// Worst returns the daemon's state with only the worst links, up to a limit. In a large cluster that is far quicker
// than Status.
func (c *Client) Worst(ctx context.Context, links int) (status api.Status, err error) {
	err = c.do(ctx, clientTimeout, fmt.Sprint("/v1/status?worst=", links), nil, into(&status))
	return status, err
}

// CopyStatus writes the daemon's state as JSON, without the cost of decoding it.
func (c *Client) CopyStatus(ctx context.Context, to io.Writer) error {
	var status json.RawMessage
	if err := c.do(ctx, clientTimeout, "/v1/status", nil, into(&status)); err != nil {
		return err
	}
	_, err := to.Write(append(status, '\n'))
	return err
}

// Overview returns what "nicd top" shows.
func (c *Client) Overview(ctx context.Context) (overview api.Overview, err error) {
	err = c.do(ctx, clientTimeout, "/v1/overview", nil, into(&overview))
	return overview, err
}

// Cluster returns every node's view.
func (c *Client) Cluster(ctx context.Context) (cluster api.Cluster, err error) {
	err = c.do(ctx, clientTimeout, "/v1/cluster", nil, into(&cluster))
	return cluster, err
}

// Holds returns the whole cluster's holds.
func (c *Client) Holds(ctx context.Context) (holds api.Holds, err error) {
	err = c.do(ctx, clientTimeout, "/v1/holds", nil, into(&holds))
	return holds, err
}

// History returns the cluster's latest switches.
func (c *Client) History(ctx context.Context) (history api.History, err error) {
	err = c.do(ctx, clientTimeout, "/v1/history", nil, into(&history))
	return history, err
}

// Forget takes a node out of etcd's members.
func (c *Client) Forget(ctx context.Context, node string) (forgotten api.Forgotten, err error) {
	err = c.do(ctx, clientTimeout, "/v1/forget", api.ForgetRequest{Node: node}, into(&forgotten))
	return forgotten, err
}

// Profiles returns the daemon's profiles.
func (c *Client) Profiles(ctx context.Context) (profiles []api.Profile, err error) {
	err = c.do(ctx, clientTimeout, "/v1/profiles", nil, into(&profiles))
	return profiles, err
}

// Explain returns the paths to a peer.
func (c *Client) Explain(ctx context.Context, peer string) (explanation api.Explanation, err error) {
	err = c.do(ctx, clientTimeout, "/v1/explain/"+url.PathEscape(peer), nil, into(&explanation))
	return explanation, err
}

// Leave returns once the kernel is clean and the daemon is stopping.
func (c *Client) Leave(ctx context.Context, request api.LeaveRequest) (left api.Left, err error) {
	err = c.do(ctx, 0, "/v1/leave", request, into(&left))
	return left, err
}

// Reload returns once the daemon runs with its files as they are now, or has refused them.
func (c *Client) Reload(ctx context.Context) (reloaded api.Reloaded, err error) {
	err = c.do(ctx, 0, "/v1/reload", struct{}{}, into(&reloaded))
	return reloaded, err
}

// Events calls each with a snapshot and then with every event, until each fails, ctx ends or the daemon stops.
func (c *Client) Events(ctx context.Context, each func(api.Event) error) error {
	return c.do(ctx, clientTimeout, "/v1/events", nil, func(body *json.Decoder) error {
		for {
			var event api.Event
			if err := body.Decode(&event); err != nil {
				return cmp.Or(ctx.Err(), errors.New("the daemon has stopped"))
			}
			if err := each(event); err != nil {
				return err
			}
		}
	})
}

// Switch has the daemon lead a switch. A refusal is returned as an *api.Refusal.
func (c *Client) Switch(ctx context.Context, request api.SwitchRequest) (result api.SwitchResult, err error) {
	err = c.do(ctx, answerTimeout(request.SwitchOptions), "/v1/switch", request, into(&result))
	return result, err
}

// SetPaused stops or restarts automatic moves in the whole cluster.
func (c *Client) SetPaused(
	ctx context.Context, paused bool, options api.SwitchOptions,
) (result api.SwitchResult, err error) {
	path := "/v1/resume"
	if paused {
		path = "/v1/pause"
	}
	err = c.do(ctx, answerTimeout(options), path, options, into(&result))
	return result, err
}

// Resolve settles the switches whose leaders are gone.
func (c *Client) Resolve(ctx context.Context, options api.SwitchOptions) (resolved []api.Resolution, err error) {
	err = c.do(ctx, 0, "/v1/resolve", options, into(&resolved))
	return resolved, err
}

// answerTimeout returns a switch's timeout plus the time to broadcast its decision. It returns zero if the options give
// no timeout, and the daemon's own timeout then applies.
func answerTimeout(options api.SwitchOptions) time.Duration {
	if timeout, err := time.ParseDuration(options.Timeout); err == nil {
		return timeout + 5*time.Second
	}
	return 0
}

func into(value any) func(*json.Decoder) error {
	return func(body *json.Decoder) error { return body.Decode(value) }
}

func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	path, err := localsock.Path(c.runDir, rundir.Control)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoDaemon, err)
	}
	return conn, nil
}

var errNoDaemon = errors.New("cannot reach the daemon (is nicd running?)")

// do sends order in a POST or, if order is nil, makes a GET. It waits up to timeout for the answer to start. A timeout
// of zero is no limit.
func (c *Client) do(
	ctx context.Context, timeout time.Duration, path string, order any, read func(*json.Decoder) error,
) error {
	method, sent := http.MethodGet, new(bytes.Buffer)
	if timeout == 0 { // a stalled daemon would never apply its own timeout, so check that it answers
		if _, err := c.Worst(ctx, 0); err != nil {
			return err
		}
	}
	if order != nil {
		method = http.MethodPost
		if err := json.NewEncoder(sent).Encode(order); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://nicd"+path, sent)
	if err != nil {
		return err
	}
	transport := &http.Transport{DialContext: c.dial, DisableKeepAlives: true, ResponseHeaderTimeout: timeout}
	client := http.Client{Transport: transport}
	response, err := client.Do(request)
	if err != nil {
		return explain(err, order != nil)
	}
	defer response.Body.Close()

	body := json.NewDecoder(response.Body)
	if response.StatusCode != http.StatusOK {
		refusal := &api.Refusal{Message: "the daemon refused: " + response.Status}
		_ = body.Decode(refusal) // without such a body, the status line is the message
		return refusal
	}
	return read(body)
}

func explain(err error, ordered bool) error {
	if failed, ok := errors.AsType[*url.Error](err); ok && failed.Timeout() {
		err = fmt.Errorf("the daemon does not answer: %w", context.DeadlineExceeded)
	} else if ok {
		err = failed.Err
	}
	if ordered && !errors.Is(err, errNoDaemon) {
		return fmt.Errorf(`no answer came, so the order may or may not take effect ("nicd holds" will show): %w`, err)
	}
	return err
}
