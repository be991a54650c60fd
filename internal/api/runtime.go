package api

import "github.com/nicd/nicd/commands"

// A Runtime is a program that is attached over HDC.
type Runtime struct {
	Group string `json:"group"`
	Rank  uint32 `json:"rank"`
	PID   int32  `json:"pid"`
	UID   uint32 `json:"uid"`
	Votes bool   `json:"votes"`
	// Doubts is set if the runtime has asked to be told when a path is in doubt.
	Doubts bool `json:"doubts"`
}

// A Command is the body of POST /v1/commands.
type Command struct {
	Rank    *uint32 `json:"rank"`
	Command string  `json:"command"`
	Number  uint64  `json:"number,omitempty"`
	Backup  Ranks   `json:"backup,omitempty"`
	Default Ranks   `json:"default,omitempty"`
}

// A CommandReply is the device's answer to a Command.
type CommandReply struct {
	Status     string `json:"status"`
	Result     string `json:"result"`
	StatusCode uint32 `json:"status_code"`
	ResultCode uint32 `json:"result_code"`
	Number     uint64 `json:"number"`
	Cause      string `json:"cause"`
}

// ReplyOf converts a reply to its JSON form.
func ReplyOf(r commands.Reply) CommandReply {
	return CommandReply{
		Status:     r.Status.String(),
		Result:     r.Result.String(),
		StatusCode: uint32(r.Status),
		ResultCode: uint32(r.Result),
		Number:     r.Number,
		Cause:      r.Cause,
	}
}
