package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const twoServers = `{"version": "1.2", "status": "completed", "server_count": "2", "server_list": [
	{"server_id": "a", "host_nic_ip": "reserve", "device": [
		{"device_id": "1", "rank_id": "1", "device_ip": "10.1.0.1", "backup_device_ip": "10.0.0.1"},
		{"device_id": "0", "rank_id": "0", "device_ip": "10.0.0.1", "backup_device_ip": "10.1.0.1"}]},
	{"server_id": "b", "device": [{"rank_id": "2", "device_ip": "10.0.0.2, fd00::2", "backup_device_ip": "10.9.0.2"}]}],
	"super_pod_list": [{"super_pod_id": "0", "server_list": [{"server_id": "a"}]}]}`

func loadTable(t *testing.T, table string) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "hccl.json"), []byte(table), 0o600); err != nil {
		t.Fatal(err)
	}
	return parse([]byte(`rank_table = "hccl.json"`), dir)
}

func TestRankTableAsPeopleSaveIt(t *testing.T) {
	const want = "[{a [{10.1.0.1   [10.0.0.1] [] false 0 0 0} {10.0.0.1   [10.1.0.1] [] false 0 0 0}]} " +
		"{b [{10.0.0.2   [10.9.0.2] [] false 0 0 0} {fd00::2   [] [] false 0 0 0} {10.9.0.2   [] [] false 0 0 0}]}] " +
		"[10.0.0.1 10.1.0.1 10.0.0.2]"
	for name, table := range map[string]string{
		"clean":          twoServers,
		"from ClusterD":  strings.Replace(twoServers, "completed", "complete", 1),
		"from Windows":   "\ufeff" + strings.ReplaceAll(twoServers, "\n", "\r\n"),
		"numbers":        strings.NewReplacer(`"2"`, "2", `"0"`, "0", `"1.2"`, "1.2").Replace(twoServers),
		"prefix lengths": strings.ReplaceAll(twoServers, `.1"`, `.1/24 "`),
	} {
		if c, err := loadTable(t, table); err != nil || fmt.Sprint(c.Nodes, c.Ranks) != want {
			t.Errorf("%s: %v, %v", name, c, err)
		}
	}
}

func TestRankTableRefusals(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(twoServers, from, to, 1) }
	for _, test := range []struct{ table, want string }{
		{edit("10.1.0.1", "10.1.*.1"), `server "a", device 1: device_ip: "10.1.*.1" is not an IP address`},
		{edit("10.0.0.2,", "10.0.0.1,"), "10.0.0.1 is already used"},
		{edit(`"rank_id": "2"`, `"rank_id": "1"`), "1 is already used"},
		{edit(`"rank_id": "2"`, `"rank_id": "3"`), "3 is not between 0 and 2"},
		{edit(`"rank_id": "2"`, `"rank_id": [2]`), "rank_id cannot be this array"},
		{edit(`"rank_id": "2",`, ""), "rank_id"},
		{edit(`"server_count": "2"`, `"server_count": 3`), "server_list has 2"},
		{edit(`[{"server_id": "a"}]`, `[{"server_id": 7}]`), `"7" is not in server_list`},
		{edit("completed", "initializing"), "still writing"},
		{edit(`"device": [`, `"device": [,`), "line 2 is not JSON"},
		{`{"group_list": []}`, "old layout"},
		{`{"version": "2.0", "rank_list": []}`, "version 2.0"},
		{`{"version": "1.2", "name": "something else"}`, "not a rank table"},
		{
			`{"server_list": [{"server_id": "a", "device": [{"rank_id": "0", "device_ip": ""}]}]}`,
			"nothing for nicd to protect",
		},
	} {
		if _, err := loadTable(t, test.table); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func FuzzRankTable(f *testing.F) {
	f.Add([]byte(twoServers))
	f.Fuzz(func(t *testing.T, table []byte) {
		typed, err := parseRankTable(table)
		if err != nil {
			return
		}
		var c Config
		if setNodes(&c, typed) == nil && c.RankCount() != len(c.Ranks) {
			t.Errorf("the ranks have a gap: %v", c.Ranks)
		}
	})
}
