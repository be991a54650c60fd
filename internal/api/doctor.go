package api

// The levels of findings.
const (
	// LevelProblem means that failovers will not work, or that nicd will not start.
	LevelProblem = "problem"
	// LevelWarning means that failovers may not work, or will cost more than they should.
	LevelWarning = "warning"
	// LevelNote needs no action.
	LevelNote = "note"
)

// A Finding is one result of "nicd doctor".
type Finding struct {
	Level   string `json:"level"`
	Check   string `json:"check"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

// A Plan is what nicd would do to the kernel, and what it needs of firewalls.
type Plan struct {
	Changes  []string `json:"changes"`
	Openings []string `json:"openings"`
}
