package api

import "fmt"

// A Refusal is the body of every error that nicd's own handlers give.
type Refusal struct {
	Code    string `json:"code"`
	Message string `json:"error"`
	// Node is the node that refused a switch, and Port the port that the refusal is about.
	Node string `json:"node,omitempty"`
	Port string `json:"port,omitempty"`
}

// Refusef returns a Refusal with a formatted message.
func Refusef(code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string { return r.Message }

// The codes of a Refusal, besides those that say why a path cannot be used.
const (
	CodeBadRequest = "bad-request"
	CodeTooLarge   = "too-large"
	CodeDenied     = "denied"
	CodeRateLimit  = "rate-limit"
	CodeTimeout    = "timeout"
	CodeBusy       = "busy"
	CodeInDoubt    = "in-doubt"
	CodeNodeDown   = "node-down"
	CodeRestarted  = "restarted"
	CodeMismatch   = "mismatch"
	CodeVetoed     = "vetoed"
	CodeDisk       = "disk"
	CodeReload     = "reload"
	CodeEtcd       = "etcd"
	CodeRDMAInUse  = "rdma-in-use"
	CodeUncovered  = "uncovered"
)
