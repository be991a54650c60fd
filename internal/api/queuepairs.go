package api

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/nicd/nicd/internal/support/text"
)

// These codes say why a queue pair of a program under "nicd exec" is not protected.
const (
	CodeRDMAUnpaired    = "rdma-unpaired"
	CodeRDMANoStandby   = "rdma-no-standby"
	CodeRDMANoLink      = "rdma-no-link"
	CodeRDMAUnsupported = "rdma-unsupported"
	CodeRDMAMemory      = "rdma-memory"
	CodeRDMASelfTest    = "rdma-self-test"
	CodeRDMAPeer        = "rdma-peer"
	CodeRDMAFailed      = "rdma-failed"
	// CodeRDMALoopback marks a queue pair that is connected to itself. It needs no path, and is never listed.
	CodeRDMALoopback = "rdma-loopback"
)

// QueuePairs are the queue pairs of one process that are unprotected for one reason.
type QueuePairs struct {
	Code    string   `json:"code"`
	Reason  string   `json:"reason"`
	Numbers []uint32 `json:"numbers"`
}

// Add counts an unprotected queue pair.
func (u *RDMAUser) Add(number uint32, why Why) {
	at := slices.IndexFunc(u.Reasons, func(q QueuePairs) bool { return q.Reason == why.Reason })
	if at < 0 {
		at = len(u.Reasons)
		u.Reasons = append(u.Reasons, QueuePairs{Code: why.Code, Reason: why.Reason})
	}
	u.Reasons[at].Numbers = append(u.Reasons[at].Numbers, number)
	u.QueuePairs++
}

func (q QueuePairs) String() string {
	const mostNamed = 3
	var names []string
	for _, number := range q.Numbers[:min(len(q.Numbers), mostNamed)] {
		names = append(names, strconv.FormatUint(uint64(number), 10))
	}
	if len(q.Numbers) > mostNamed {
		names = append(names, fmt.Sprintf("%d more", len(q.Numbers)-mostNamed))
	}
	return text.List(names) + ": " + q.Reason
}
