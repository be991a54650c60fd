package api

// The levels of findings.
const (
	// LevelProblem: failovers will not work, or nicd will not start.
	LevelProblem = "problem"
	// LevelWarning: they may not, or will cost more than they should.
	LevelWarning = "warning"
	// LevelNote: nicd deals with it.
	LevelNote = "note"
)

// A Finding is one thing that is amiss.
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
