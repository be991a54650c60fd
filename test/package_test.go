package test

import (
	"os/exec"
	"strings"
	"testing"
)

// build runs a script at the top of the module, with a directory of its own as $0.
func build(t *testing.T, script string, want ...string) {
	t.Helper()
	skipIfShort(t)
	command := exec.CommandContext(t.Context(), "sh", "-ec", script, t.TempDir())
	command.Dir = ".."
	output, err := command.CombinedOutput()
	for _, words := range want {
		if err != nil || !strings.Contains(string(output), words) {
			t.Fatalf("want %q: %v\n%s", words, err, output)
		}
	}
}

// This test clones only what git tracks, so it fails if the build needs a file that was never added.
func TestInstallingFromAClone(t *testing.T) {
	build(t, `git init -q $0/origin; git ls-files | tar cT - | tar xC $0/origin; cd $0/origin
		git add -A; git -c user.name=test -c user.email=test commit -qm all; git tag v0.1.0
		git clone -q file://$0/origin $0/clone; cd $0/clone
		GOFLAGS=-buildvcs=auto CGO_ENABLED=0 GOBIN=$0/bin go install ./cmd/nicd
		cd /; rm -rf $0/clone $0/origin; $0/bin/nicd version; env -i $0/bin/nicd demo`,
		"nicd v0.1.0 (", "drained: moved 2 links")
}

// The guests' tests install a package. This test has no lab, but is not parallel, since it takes every core.
func TestPackages(t *testing.T) {
	build(t, `VERSION=1.2.3 systemd/packaging/build $0; cd $0
		for rpm in *.rpm; do rpm --dbpath $0/db -qp --qf '%{ARCH} [%{FILENAMES} ]\n' $rpm | `+
		`grep /usr/lib/systemd/system/nicd.service | cut -d ' ' -f 1; done
		dpkg-deb -x nicd_1.2.3_arm64.deb arm; readelf -h arm/usr/bin/nicd
		readelf -h arm/usr/lib/nicd/libnicd-verbs.so | grep -q AArch64
		dpkg-deb -x nicd_1.2.3_amd64.deb root; cd root/usr
		bin/nicd version; bin/nicd exec -- printenv LD_PRELOAD
		zcat share/man/man8/nicd-drain.8.gz share/man/man5/nicd.toml.5.gz
		bash -c '. share/bash-completion/completions/nicd; complete -p nicd'
		share/nicd/slurm/maintenance || true
		cd share/nicd/c; gcc -I. -o $0/tour example/tour.c nicd_hdc.c -pthread

		cd $0; rpm --dbpath $0/db -qpl libnicd-1.2.3-1.x86_64.rpm
		dpkg-deb -x libnicd_1.2.3_amd64.deb lib
		export LD_LIBRARY_PATH=$0/lib/usr/lib/x86_64-linux-gnu PYTHONPATH=$0/lib/usr/lib/python3/dist-packages
		export PKG_CONFIG_PATH=$LD_LIBRARY_PATH/pkgconfig PKG_CONFIG_SYSROOT_DIR=$0/lib
		gcc -o tour root/usr/share/nicd/c/example/tour.c $(pkg-config --cflags --libs nicd)
		! NICD_RUN_DIR=$0 /usr/bin/python3 -c 'import nicd; nicd.attach(0)'`,
		"aarch64\nx86_64\n", "AArch64", "nicd 1.2.3 (go", "skip-down", "hold_down", "__start_nicd nicd",
		"usr/lib/nicd/libnicd-verbs.so", "/usr/lib64/libnicd.so.1\n",
		"Error: no-daemon", "maintenance start NODES/DEVICE")
}
