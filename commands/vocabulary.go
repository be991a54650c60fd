// Package commands defines the commands and statuses by which a runtime switches ports, and the device's state machine
// that answers them. The numbers are HCCL's. The package has no I/O and no clock.
package commands

import "fmt"

// A Command is what a host asks of the device.
type Command uint32

// The commands.
const (
	None        Command = 0
	Switch      Command = 12
	Wait        Command = 13
	AllSwitched Command = 14
	Fail        Command = 15
	// SetPorts has nicd run the whole exchange, once every rank of the group has asked for the same.
	SetPorts Command = 32
)

// A Status is what the device answers.
type Status uint32

// The statuses.
const (
	Idle          Status = 0
	PlanSwitch    Status = 9
	SwitchError   Status = 10
	WaitResult    Status = 11
	SwitchSuccess Status = 12
	SwitchFail    Status = 13
)

// A Result says whether something worked, and if not, what kind of thing went wrong.
type Result uint32

// The results. Those from 100 are nicd's own.
const (
	Success    Result = 0
	Para       Result = 1
	Ptr        Result = 2
	Internal   Result = 4
	NotSupport Result = 5
	Timeout    Result = 9
	Again      Result = 20
	// NoDaemon: nicd is not running, or stopped before it answered.
	NoDaemon Result = 100
	// Stale: what was read is the last value that a daemon published before it stopped.
	Stale Result = 101
	// Denied: the caller's user may not do this.
	Denied Result = 102
)

var (
	commandNames = map[Command]string{
		None: "none", Switch: "switch", Wait: "wait", AllSwitched: "all-switched", Fail: "fail", SetPorts: "set-ports",
	}
	statusNames = map[Status]string{
		Idle: "idle", PlanSwitch: "plan-switch", SwitchError: "switch-error",
		WaitResult: "wait-result", SwitchSuccess: "switch-success", SwitchFail: "switch-fail",
	}
	resultNames = map[Result]string{
		Success: "success", Para: "para", Ptr: "ptr", Internal: "internal", NotSupport: "not-support",
		Timeout: "timeout", Again: "again", NoDaemon: "no-daemon", Stale: "stale", Denied: "denied",
	}
)

func (c Command) String() string { return nameOf(c, commandNames) }
func (s Status) String() string  { return nameOf(s, statusNames) }
func (r Result) String() string  { return nameOf(r, resultNames) }

func nameOf[T ~uint32](value T, names map[T]string) string {
	if name, ok := names[value]; ok {
		return name
	}
	return fmt.Sprint(uint32(value))
}

// ParseCommand is the inverse of Command.String.
func ParseCommand(name string) (Command, error) {
	for command, known := range commandNames {
		if name == known {
			return command, nil
		}
	}
	return None, Failf(Para, "%.40q is not a command: want switch, wait, all-switched, fail, set-ports or none", name)
}

// An Order is a command with its arguments.
type Order struct {
	Command Command
	// Number tells one switch from the next, so that a late or repeated command does no harm.
	// It grows from switch to switch. Zero means the next for Switch, and the latest for the others.
	Number uint64
	// Request goes with Switch and SetPorts.
	Request Request
}

// A Reply is a status that the device posts.
type Reply struct {
	Status Status
	Result Result
	// Number is the number of the switch that the reply is about.
	Number uint64
	// Cause explains any Result but Success, for people.
	Cause string
}

// String gives "STATUS RESULT [cause]".
func (r Reply) String() string {
	if r.Cause == "" {
		return fmt.Sprintf("%s %s", r.Status, r.Result)
	}
	return fmt.Sprintf("%s %s %s", r.Status, r.Result, r.Cause)
}

// A Failure is an error with a Result.
type Failure struct {
	Result Result
	Cause  string
}

// Failf returns a Failure with a formatted cause.
func Failf(result Result, format string, args ...any) *Failure {
	return &Failure{result, fmt.Sprintf(format, args...)}
}

func (f *Failure) Error() string { return f.Cause }

// Reply reports the failure of an order that changed nothing.
func (f *Failure) Reply(number uint64) Reply {
	return Reply{Status: SwitchError, Result: f.Result, Number: number, Cause: f.Cause}
}
