package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync"

	"github.com/nicd/nicd/internal/lab"
)

// A monitor speaks the JSON that QEMU's own monitor and its guest agent share.
type monitor struct {
	mu      sync.Mutex
	conn    net.Conn
	answers *json.Decoder
}

type arguments = map[string]any

func dialMonitor(ctx context.Context, socket string) (*monitor, error) {
	var conn net.Conn
	isConnected := func() bool {
		conn, _ = net.Dial("unix", socket)
		return conn != nil
	}
	if err := lab.Await(ctx, isConnected); err != nil {
		return nil, fmt.Errorf("reach %s: %w", socket, err)
	}
	return &monitor{conn: conn, answers: json.NewDecoder(conn)}, nil
}

// call runs a command, and skips QEMU's greeting and any events. result may be nil.
func (m *monitor) call(ctx context.Context, command string, with arguments, result any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	deadline, _ := ctx.Deadline()
	if ctx.Err() != nil || m.conn.SetDeadline(deadline) != nil {
		return fmt.Errorf("%s: out of time", command)
	}
	err := json.NewEncoder(m.conn).Encode(arguments{"execute": command, "arguments": with})
	for err == nil {
		var answer struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		err = m.answers.Decode(&answer)
		switch {
		case answer.Error != nil:
			return fmt.Errorf("%s: %s", command, answer.Error.Desc)
		case answer.Return != nil && result != nil:
			return json.Unmarshal(answer.Return, result)
		case answer.Return != nil:
			return nil
		}
	}
	return fmt.Errorf("%s: %w", command, err)
}
