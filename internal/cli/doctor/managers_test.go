package doctor

import (
	"os"
	"testing"
	"testing/fstest"
)

func TestTheShippedDropInsSatisfyTheDoctor(t *testing.T) {
	root := t.TempDir()
	wantFindings := func(count int, err error) {
		t.Helper()
		var c Checker
		c.checkManagers(root)
		if err != nil || len(c.findings) != count {
			t.Fatalf("want %d findings, got %+v, %v", count, c.findings, err)
		}
	}
	wantFindings(0, nil)
	wantFindings(2, os.CopyFS(root, fstest.MapFS{
		"proc/7/comm": {Data: []byte("systemd-network\n")}, "proc/8/comm": {Data: []byte("NetworkManager\n")},
		"etc/systemd/networkd.conf": {Data: []byte("[Network]\n#ManageForeignRoutingPolicyRules=no\n")},
	}))
	wantFindings(1, os.CopyFS(root+"/etc/systemd/networkd.conf.d", os.DirFS("../../../systemd/networkd.conf.d")))
	wantFindings(0, os.CopyFS(root+"/etc/NetworkManager/conf.d", os.DirFS("../../../systemd/NetworkManager")))
}
