// Package localsock opens the daemon's sockets in the run directory, and checks the rights of their callers.
package localsock

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// Limits apply to each user separately, so that no user can lock another out.
type Limits struct {
	Connections int
	PerSecond   int
}

// Path returns the place of a socket in the run directory.
func Path(runDir, name string) (string, error) {
	path := filepath.Join(runDir, name)
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return "", fmt.Errorf("%s is longer than the %d bytes that a socket's path may have", path, limit)
	}
	return path, nil
}

// A Listener is a socket that every user may connect to. Its Accept returns a *Conn.
type Listener struct {
	*net.UnixListener
	limits Limits

	mu    sync.Mutex // guards users
	users map[uint32]*user
}

type user struct {
	connections []*Conn
	limiter     *rate.Limiter
}

// A Conn is a connection from a known caller.
type Conn struct {
	*net.UnixConn
	Caller Caller
	// Limiter is shared by all of the user's connections.
	Limiter *rate.Limiter

	release func()
	// idleSince is zero while the connection may not be closed to make room.
	idleSince atomic.Int64
}

// SetIdle says whether the connection may be closed to make room for a new connection from the same user.
func (c *Conn) SetIdle(idle bool) {
	if idle {
		c.idleSince.Store(time.Now().UnixNano())
	} else {
		c.idleSince.Store(0)
	}
}

// Close closes the connection, which then no longer counts towards its user's limit.
func (c *Conn) Close() error {
	c.release()
	return c.UnixConn.Close()
}

// Listen creates a socket. It replaces a socket that a dead daemon left.
func Listen(runDir, name string, limits Limits) (*Listener, error) {
	path, err := Path(runDir, name)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return nil, err
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
		return nil, fmt.Errorf("another nicd is using %s: give each daemon its own --run-dir", runDir)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return &Listener{UnixListener: listener, limits: limits, users: map[uint32]*user{}}, nil
}

// Accept returns the next connection. It refuses a user who is at the limit and has no idle connection.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if caller, err := identify(conn); err == nil {
			if admitted := l.admit(conn, caller); admitted != nil {
				return admitted, nil
			}
		}
		conn.Close()
		time.Sleep(100 * time.Microsecond) // a flood must not hold a core at a raised priority
	}
}

func (l *Listener) admit(conn *net.UnixConn, caller Caller) *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.users[caller.UID]
	if u == nil {
		u = &user{limiter: rate.NewLimiter(rate.Limit(l.limits.PerSecond), l.limits.PerSecond)}
		l.users[caller.UID] = u
	}
	if len(u.connections) >= l.limits.Connections && !u.closeLongestIdle() {
		return nil
	}
	admitted := &Conn{UnixConn: conn, Caller: caller, Limiter: u.limiter}
	admitted.release = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		u.forget(admitted)
	}
	u.connections = append(u.connections, admitted)
	return admitted
}

func (u *user) forget(conn *Conn) {
	u.connections = slices.DeleteFunc(u.connections, func(other *Conn) bool { return other == conn })
}

// closeLongestIdle reports false if no connection is idle.
func (u *user) closeLongestIdle() bool {
	var longest *Conn
	since := int64(math.MaxInt64)
	for _, conn := range u.connections {
		if idleSince := conn.idleSince.Load(); idleSince != 0 && idleSince < since {
			longest, since = conn, idleSince
		}
	}
	if longest == nil {
		return false
	}
	longest.UnixConn.Close()
	u.forget(longest)
	return true
}
