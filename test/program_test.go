package test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/lab"
)

// A program runs on a node beside the test, which types into it and reads its output.
type program struct {
	c       *cluster
	command *exec.Cmd
	input   io.WriteCloser
	output  lab.Buffer
	read    int
}

func (c *cluster) start(node *lab.Node, path string, args ...string) *program {
	c.t.Helper()
	p := &program{c: c, command: exec.CommandContext(c.ctx, path, args...)}
	p.command.Stdout, p.command.Stderr = &p.output, &p.output
	p.command.Env = append(os.Environ(), "NICD_RUN_DIR="+node.RunDir())
	var err error
	p.input, err = p.command.StdinPipe()
	c.must(err, node.Start(p.command))
	c.t.Cleanup(p.kill)
	return p
}

// console starts "nicd hdc" for a node's rank.
func (c *cluster) console(node *lab.Node, args ...string) *program {
	c.t.Helper()
	p := c.start(node, racing, append([]string{"hdc", "--rank", fmt.Sprint(rankOf(node))}, args...)...)
	p.say("none", "idle success")
	return p
}

func rankOf(node *lab.Node) uint32 { return uint32(node.Name[0] - 'a') }

func (p *program) kill() {
	_ = p.command.Process.Kill()
	p.wait()
}

func (p *program) wait() (status int) {
	_ = p.command.Wait() // the exit status reports any failure
	return p.command.ProcessState.ExitCode()
}

func (p *program) send(line string) {
	p.c.t.Helper()
	_, err := fmt.Fprintln(p.input, line)
	p.c.must(err)
}

// unread returns the output that next and until have not consumed.
func (p *program) unread() string { return p.output.String()[p.read:] }

// next checks that the next line of output holds some words.
func (p *program) next(words string) {
	p.c.t.Helper()
	p.c.await(fmt.Sprintf("a line with %q", words), func() bool { return strings.Contains(p.unread(), "\n") })
	line, _, _ := strings.Cut(p.unread(), "\n")
	p.read += len(line) + 1
	if !strings.Contains(line, words) {
		p.c.t.Fatalf("got %q, want %q; all output:\n%s", line, words, p.output.String())
	}
}

func (p *program) say(line, answer string) {
	p.c.t.Helper()
	p.send(line)
	p.next(answer)
}

// until passes over the output up to some words.
func (p *program) until(words string) {
	p.c.t.Helper()
	if lab.Await(p.c.ctx, func() bool { return strings.Contains(p.unread(), words) }) != nil {
		p.c.t.Fatalf("never saw %q in:\n%s", words, p.output.String())
	}
	p.read += strings.Index(p.unread(), words) + len(words)
}

// commit runs a whole switch on a console.
func (p *program) commit(choices string) {
	p.c.t.Helper()
	p.say("switch "+choices, "plan-switch success")
	p.say("wait", "wait-result success")
	p.say("all-switched", "switch-success success")
}

// compile builds a program with go, or with a C compiler and the C library. It returns the binary's path.
func (c *cluster) compile(compiler string, args ...string) string {
	c.t.Helper()
	binary := filepath.Join(c.t.TempDir(), "program")
	if compiler != "go" {
		args = append(args, "../hdc/c/nicd_hdc.c", "-I../hdc/c", "-pthread", "-O2", "-Wall", "-Wextra", "-Werror")
	}
	args = slices.Concat(args[:1], []string{"-o", binary}, args[1:])
	if output, err := exec.CommandContext(c.t.Context(), compiler, args...).CombinedOutput(); err != nil {
		c.t.Fatalf("%v\n%s", err, output)
	}
	return binary
}
