package test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/mpi"
)

// python is Debian's interpreter, which has Debian's mpi4py.
const python = "/usr/bin/python3"

// installLibraries installs libnicd and the Python package under a prefix, as the manual says. It returns the
// environment in which programs find them.
func installLibraries(t *testing.T, prefix string) []string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-ec", `
		make -C ../hdc/c install PREFIX=$0 BUILD=$0/build CFLAGS='-O2 -Wall -Wextra -Werror'
		cp -r ../hdc/python $0/source
		$1 -m pip install --no-index --no-build-isolation --no-cache-dir --target $0/python $0/source
		test -e $0/python/nicd/py.typed`, prefix, python)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return []string{
		"LD_LIBRARY_PATH=" + filepath.Join(prefix, "lib"),
		"PKG_CONFIG_PATH=" + filepath.Join(prefix, "lib/pkgconfig"),
		"PYTHONPATH=" + filepath.Join(prefix, "python"),
		"PYTHONDONTWRITEBYTECODE=1",
	}
}

func TestInstalledLibraries(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	prefix := t.TempDir()
	environment := installLibraries(t, prefix)
	exports := "export " + strings.Join(environment, " ")

	t.Run("C", func(t *testing.T) {
		c := newProtectedCluster(t, lab.Spec{})
		tour := filepath.Join(c.Dir, "tour")
		c.shell(c.a, "%s; gcc -o %s ../hdc/c/example/tour.c $(pkg-config --cflags --libs nicd)", exports, tour)
		c.shell(c.a, `readelf -d %s | grep -F '[libnicd.so.1]'`, tour)
		exported := c.shell(c.a, "nm -D --defined-only -j %s/lib/libnicd.so | sort", prefix)
		declared := c.shell(c.a, `grep -oP '^\w.*\b\Knicd_\w+(?=\()' ../hdc/c/nicd_hdc.h | sort`)
		if exported != declared {
			t.Errorf("the library exports\n%sand the header declares\n%s", exported, declared)
		}
		for _, rank := range []*program{
			c.start(c.a, "env", environment[0], tour, "0"),
			c.start(c.b, "env", environment[0], tour, "1"),
		} {
			rank.until("ready on backup")
		}
	})

	t.Run("Python", func(t *testing.T) {
		c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
		c.shell(c.a, `%s NICD=%s RUN_DIR_A=%s RUN_DIR_B=%s PID_A=%d
			cd ../hdc/python/tests; exec %s -X dev -m unittest -v`,
			exports, static, c.a.RunDir(), c.b.RunDir(), c.a.Process().Pid, python)
	})

	t.Run("mpi4py", func(t *testing.T) {
		c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: noFailback})
		job, err := mpi.Command(c.ctx, c.Lab, python, "-m", "mpi4py", "../hdc/python/example/allreduce.py", "10.0.0.1")
		c.must(err)
		var output lab.Buffer
		job.Env = append(job.Env, environment...)
		job.Stdout = &output
		job.Stderr = &output
		c.must(c.StartUntilClose(c.a.Namespace, job))
		err = job.Wait()
		want := regexp.MustCompile(`backup: rank 0 sends by 10.1.0.1; .*\ndefault: rank 0 sends by 10.0.0.1; `)
		if err != nil || !want.MatchString(output.String()) {
			t.Fatalf("%v\n%s", err, output.String())
		}
		if moves := c.status(c.a).Moves; moves != 4 {
			t.Errorf("node a made %d moves, want two links to move and return", moves)
		}
	})
}
