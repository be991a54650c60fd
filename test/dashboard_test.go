package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
)

type object = map[string]any

// dashboardQueries returns the panels' queries, with Grafana's variables filled in.
func dashboardQueries(c *cluster) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	content, err := os.ReadFile("../deploy/grafana/dashboard.json")
	c.must(err, json.Unmarshal(content, &dashboard))
	variables := strings.NewReplacer("$job", "nicd", "$instance", ".*", "$__rate_interval", "2m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}

// The series are a real daemon's, and their values are made up: each is 0 on one node and rises on another. A query
// that names a metric or a label that the daemon lacks therefore finds nothing, and any other finds something.
func TestEveryQueryOfTheDashboardFindsData(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	c.must(c.a.StartDaemon())
	c.status(c.a)
	metrics := c.shell(c.a, "curl -sf --unix-socket $NICD_RUN_DIR/control.sock http://nicd/metrics") + "up 1\n"
	var series, checks []object
	for _, sample := range regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? \S+$`).FindAllStringSubmatch(metrics, -1) {
		for node, values := range map[string]string{"a": "0+0x3", "b": "1+1x3"} {
			name := fmt.Sprintf(`%s{job="nicd",instance=%q,%s}`, sample[1], node, sample[2])
			series = append(series, object{"series": name, "values": values})
		}
	}
	grouping := regexp.MustCompile(`by \((.*?)\)`)
	for _, query := range dashboardQueries(c) {
		checks = append(checks, object{
			"expr":        fmt.Sprintf("count(%s) > bool 0", query),
			"eval_time":   "3m",
			"exp_samples": []object{{"labels": "{}", "value": 1}},
		})
		for _, labels := range grouping.FindAllStringSubmatch(query, -1) {
			for label := range strings.SplitSeq(labels[1], ", ") {
				if label != "instance" && !strings.Contains(metrics, label+`="`) {
					t.Errorf("no metric has the label %s of %s", label, query)
				}
			}
		}
	}
	if len(checks) == 0 {
		t.Fatal("the dashboard has no query")
	}
	test := object{"interval": "1m", "input_series": series, "promql_expr_test": checks}
	content, err := json.Marshal(object{"tests": []object{test}})
	path := filepath.Join(c.Dir, "dashboard_test.yml")
	c.must(err, os.WriteFile(path, content, 0o600))
	c.shell(c.a, "promtool test rules %s >&2", path)
}
