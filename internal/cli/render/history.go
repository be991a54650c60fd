package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
)

// History lists switches, the latest last.
func History(history api.History, all bool) string {
	shown, out := history.Switches, ""
	if earlier := len(shown) - Screenful; earlier > 0 && !all {
		shown, out = shown[earlier:], line("%d earlier; --all shows them", earlier)
	}
	rows := [][]string{{"WHEN", "WHO", "WHAT", "RESULT"}}
	for _, r := range shown {
		who, result := r.Owner+" on "+r.Leader, "done"
		if r.UID != nil {
			who += fmt.Sprintf(" (uid %d)", *r.UID)
		}
		if r.Verdict != "commit" {
			result = "refused: " + cmp.Or(r.Refusal, &api.Refusal{Message: "given up"}).Message
		}
		rows = append(rows, []string{r.Time.Local().Format(time.DateTime), who, r.Summary, result})
	}
	out += cmp.Or(strings.TrimPrefix(table(rows), "\n"), "no switches\n")
	for _, gap := range history.Gaps {
		out += line("%s, so there may be more", gap)
	}
	return out
}
