package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/nicd/nicd/internal/api"
)

// A Client talks to the daemon that owns a run directory.
type Client struct{ http http.Client }

// NewClient returns a client, which connects anew for each request.
func NewClient(runDir string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		path, err := socketPath(runDir)
		if err != nil {
			return nil, err
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err != nil {
			return nil, fmt.Errorf("cannot reach the daemon (is nicd running?): %w", err)
		}
		return conn, nil
	}
	return &Client{http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, ResponseHeaderTimeout: clientTimeout}}}
}

// Status returns the daemon's state.
func (c *Client) Status(ctx context.Context) (status api.Status, err error) {
	err = c.get(ctx, "/v1/status", func(body *json.Decoder) error { return body.Decode(&status) })
	return status, err
}

// Events calls each with a snapshot and then with every event, until it fails, ctx ends or the daemon stops.
func (c *Client) Events(ctx context.Context, each func(api.Event) error) error {
	return c.get(ctx, "/v1/events", func(body *json.Decoder) error {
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

func (c *Client) get(ctx context.Context, path string, read func(*json.Decoder) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://nicd"+path, nil)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if failed.Timeout() {
			return fmt.Errorf("the daemon does not answer: %w", context.DeadlineExceeded)
		}
		return failed.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()

	body := json.NewDecoder(response.Body)
	if response.StatusCode != http.StatusOK {
		var refused refusal
		_ = body.Decode(&refused) // the status line will do if there is no such body
		return fmt.Errorf("the daemon refused: %s", cmp.Or(refused.Message, response.Status))
	}
	return read(body)
}
