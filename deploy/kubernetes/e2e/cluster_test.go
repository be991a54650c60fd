//go:build e2e

// Package e2e runs the manifests against a real kube-apiserver, and the real image under runc, in the lab. The test
// stands in for the kubelet and the DaemonSet controller. deploy/kubernetes/test runs it.
package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// The API server is in the fabric's namespace, on a third rail that stands for a management network.
const (
	serverAddress = "10.2.0.254"
	serverPort    = "6443"
)

// patience only turns a hang into a failure.
const patience = 5 * time.Minute

type object = map[string]any

// A cluster is a lab with a control plane. Its methods fail the test.
type cluster struct {
	*lab.Lab
	t      *testing.T
	ctx    context.Context
	server *exec.Cmd
	log    lab.Buffer
}

func newCluster(t *testing.T) *cluster {
	l, err := lab.New(lab.Spec{Nodes: 3, Rails: 3})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	c := &cluster{Lab: l, t: t, ctx: ctx}
	t.Cleanup(cancel)
	t.Cleanup(l.Close)
	c.shell(`ip address add %[1]s/16 dev rail2
		openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -addext subjectAltName=IP:%[1]s \
			-keyout tls.key -out ca.crt
		echo secret,admin,admin,system:masters >tokens.csv
		kubectl config set-cluster lab --server https://%[1]s:%[2]s --certificate-authority ca.crt
		kubectl config set-credentials admin --token secret
		kubectl config set-context lab --cluster lab --user admin --namespace nicd
		kubectl config use-context lab`, serverAddress, serverPort)
	c.serve("etcd", "--data-dir", "etcd")
	c.startServer()
	return c
}

func (c *cluster) serve(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Dir = c.Dir
	command.Stderr = &c.log
	c.must(c.StartUntilClose(c.Fabric, command))
	return command
}

func (c *cluster) startServer() {
	c.t.Helper()
	c.server = c.serve("kube-apiserver", "--etcd-servers", "http://127.0.0.1:2379",
		"--advertise-address", serverAddress, "--secure-port", serverPort, "--endpoint-reconciler-type", "none",
		"--tls-cert-file", "ca.crt", "--tls-private-key-file", "tls.key",
		"--authorization-mode", "RBAC", "--token-auth-file", "tokens.csv",
		"--service-account-issuer", "https://lab", "--service-cluster-ip-range", "10.96.0.0/24",
		"--service-account-key-file", "ca.crt", "--service-account-signing-key-file", "tls.key")
	isReady := func() bool {
		_, err := c.try("kubectl get --raw /readyz; kubectl get namespace default")
		return err == nil
	}
	if lab.Await(c.ctx, isReady) != nil {
		c.t.Fatalf("the API server does not start:\n%s", c.log.String())
	}
}

func (c *cluster) killServer() {
	c.must(c.server.Process.Kill())
	_ = c.server.Wait() // reports only the kill
}

func (c *cluster) must(errs ...error) {
	c.t.Helper()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	if lab.Await(c.ctx, holds) != nil {
		c.t.Fatalf("never saw %s", what)
	}
}

// try runs a script in the lab's directory, as the cluster's administrator.
func (c *cluster) try(format string, args ...any) (string, error) {
	const prelude = "cd %s; export HOME=$PWD KUBECONFIG=$PWD/kubeconfig\n%s"
	return c.Fabric.Shell(c.ctx, fmt.Sprintf(prelude, c.Dir, fmt.Sprintf(format, args...)))
}

func (c *cluster) shell(format string, args ...any) string {
	c.t.Helper()
	output, err := c.try(format, args...)
	c.must(err)
	return output
}

// awaitOutput waits until a script prints some words.
func (c *cluster) awaitOutput(words, script string) {
	c.t.Helper()
	var output string
	if lab.Await(c.ctx, func() bool {
		if latest, err := c.try("%s", script); err == nil {
			output = latest
		}
		return strings.Contains(output, words)
	}) != nil {
		c.t.Fatalf("%s: want %q in\n%s", script, words, output)
	}
}

func (c *cluster) get(what string, into any) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(c.shell("kubectl get %s -o json", what)), into))
}

func (c *cluster) writeJSON(path string, value any) {
	c.t.Helper()
	content, err := json.Marshal(value)
	c.must(err, os.WriteFile(path, content, 0o600))
}

func (c *cluster) create(value object) {
	c.t.Helper()
	c.writeJSON(filepath.Join(c.Dir, "object.json"), value)
	c.shell("kubectl create -f object.json")
}
