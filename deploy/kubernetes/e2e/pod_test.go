//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// podSpec is the part of a pod's spec that the test, as the kubelet, carries out.
type podSpec struct {
	InitContainers, Containers []container
	Volumes                    []struct {
		Name     string
		HostPath struct{ Path string }
	}
}

type container struct {
	Name    string
	Command []string
	Env     []struct {
		Name      string
		ValueFrom struct{ FieldRef struct{ FieldPath string } }
	}
	SecurityContext struct {
		ReadOnlyRootFilesystem, AllowPrivilegeEscalation bool
		Capabilities                                     struct{ Add []string }
	}
	ReadinessProbe, LivenessProbe struct{ Exec struct{ Command []string } }
	VolumeMounts                  []struct {
		Name, MountPath string
		ReadOnly        bool
	}
}

// A pod is the DaemonSet's pod on one node.
type pod struct {
	c       *cluster
	node    *lab.Node
	spec    podSpec
	dir     string
	running map[string]*exec.Cmd
	log     lab.Buffer
}

// newPod creates a Node and its Pod, and fills the pod's volumes. It starts no container.
func (c *cluster) newPod(node *lab.Node) *pod {
	c.t.Helper()
	p := &pod{c: c, node: node, dir: filepath.Join(c.Dir, node.Name), running: map[string]*exec.Cmd{}}
	var daemonSet struct{ Spec struct{ Template object } }
	c.get("daemonset nicd", &daemonSet)
	template := daemonSet.Spec.Template
	template["apiVersion"] = "v1"
	template["kind"] = "Pod"
	template["metadata"].(object)["name"] = node.Name
	template["spec"].(object)["nodeName"] = node.Name
	c.create(object{
		"apiVersion": "v1", "kind": "Node",
		"metadata": object{"name": node.Name, "labels": object{"nicd/enabled": "true"}},
		"status": object{
			"conditions": []object{{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}},
			"capacity":   object{"cpu": "8", "memory": "16Gi"},
			"addresses":  []object{{"type": "InternalIP", "address": node.Ports[2].Address}},
			"images":     []object{{"names": []string{"nicd"}, "sizeBytes": 1}},
		},
	})
	c.create(template)
	var created struct{ Spec podSpec }
	c.get("pod "+node.Name, &created)
	p.spec = created.Spec

	c.shell(`mkdir %[1]s; cd %[1]s; mkdir key settings token run state bpf; cp ../ca.crt token/
		kubectl get secret nicd-key -o jsonpath={.data.key} | base64 -d >key/key
		kubectl create token nicd --bound-object-kind Pod --bound-object-name %[1]s >token/token`, node.Name)
	p.syncSettings()
	bpf := filepath.Join(p.dir, "bpf")
	c.must(unix.Mount("bpf", bpf, "bpf", 0, ""))
	c.t.Cleanup(func() {
		p.stop()
		if c.t.Failed() {
			c.t.Logf("log of %s:\n%s", node.Name, p.log.String())
		}
		c.must(unix.Unmount(bpf, unix.MNT_DETACH))
	})
	return p
}

// syncSettings copies the ConfigMap into its volume.
func (p *pod) syncSettings() {
	var settings struct{ Data map[string]string }
	p.c.get("configmap nicd", &settings)
	for name, content := range settings.Data {
		path := filepath.Join(p.dir, "settings", name)
		p.c.must(os.WriteFile(path+".new", []byte(content), 0o600), os.Rename(path+".new", path))
	}
}

// source returns a volume's directory. The nodes share only the machine's cgroups.
func (p *pod) source(volume string) string {
	for _, v := range p.spec.Volumes {
		if v.Name == volume && v.HostPath.Path == "/sys/fs/cgroup" {
			return v.HostPath.Path
		}
	}
	return filepath.Join(p.dir, volume)
}

func (p *pod) runtimeSpec(k container) object {
	fields := map[string]string{"spec.nodeName": p.node.Name, "metadata.namespace": "nicd"}
	environment := []string{
		"PATH=/usr/bin", "KUBERNETES_SERVICE_HOST=" + serverAddress, "KUBERNETES_SERVICE_PORT=" + serverPort,
	}
	args := slices.Clone(k.Command)
	for _, variable := range k.Env {
		value := fields[variable.ValueFrom.FieldRef.FieldPath]
		environment = append(environment, variable.Name+"="+value)
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "$("+variable.Name+")", value)
		}
	}
	if k.Name == "agent" {
		args = append(args, "--settle", "1s")
	}
	capabilities := []string{}
	for _, name := range k.SecurityContext.Capabilities.Add {
		capabilities = append(capabilities, "CAP_"+name)
	}
	mounts := []object{
		{"destination": "/proc", "type": "proc", "source": "proc"},
		{"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
		{"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": []string{"ro"}},
	}
	for _, m := range k.VolumeMounts {
		options := []string{"rbind", "rprivate", map[bool]string{true: "ro", false: "rw"}[m.ReadOnly]}
		mounts = append(mounts, object{"destination": m.MountPath, "source": p.source(m.Name), "options": options})
	}
	return object{
		"ociVersion": "1.0.2",
		"root": object{
			"path":     filepath.Join(p.c.Dir, "image/rootfs"),
			"readonly": k.SecurityContext.ReadOnlyRootFilesystem,
		},
		"mounts": mounts,
		"process": object{
			"args": args, "env": environment, "cwd": "/", "user": object{"uid": 0, "gid": 0},
			"noNewPrivileges": !k.SecurityContext.AllowPrivilegeEscalation,
			"capabilities":    object{"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
		},
		// With no network namespace of its own, a container has the node's, in which runc starts.
		"linux": object{
			"namespaces":    []object{{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}},
			"readonlyPaths": []string{"/proc/sys"},
		},
	}
}

func (p *pod) id(container string) string {
	return fmt.Sprintf("%s-%s-%s", filepath.Base(p.c.Dir), p.node.Name, container)
}

func (p *pod) runc(args ...string) *exec.Cmd {
	return exec.Command("runc", append([]string{"--root", filepath.Join(p.c.Dir, "runc")}, args...)...)
}

func (p *pod) startContainer(k container) *exec.Cmd {
	p.c.t.Helper()
	bundle := filepath.Join(p.dir, "bundle-"+k.Name)
	p.c.must(os.MkdirAll(bundle, 0o700))
	p.c.writeJSON(filepath.Join(bundle, "config.json"), p.runtimeSpec(k))
	command := p.runc("run", "--bundle", bundle, p.id(k.Name))
	command.Stdout = &p.log
	command.Stderr = &p.log
	p.c.must(p.node.Start(command))
	return command
}

func (p *pod) launch() {
	p.c.t.Helper()
	for _, k := range p.spec.InitContainers {
		p.c.must(p.startContainer(k).Wait())
	}
	for _, k := range p.spec.Containers {
		p.running[k.Name] = p.startContainer(k)
	}
}

// start starts the containers, and waits until the pod is ready.
func (p *pod) start() {
	p.c.t.Helper()
	p.launch()
	p.c.await("the pod on "+p.node.Name+" ready", p.isReady)
	_, err := p.exec("nicd", p.spec.Containers[0].LivenessProbe.Exec.Command...)
	p.c.must(err)
}

func (p *pod) isReady() bool {
	_, err := p.exec("nicd", p.spec.Containers[0].ReadinessProbe.Exec.Command...)
	return err == nil
}

func (p *pod) exec(container string, args ...string) (string, error) {
	var output []byte
	err := p.node.Do(func() (err error) {
		output, err = p.runc(append([]string{"exec", p.id(container)}, args...)...).CombinedOutput()
		return err
	})
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", args, err, output)
	}
	return string(output), err
}

// stop ends the containers. runc passes the signal on, and deletes its container.
func (p *pod) stop() {
	for name, command := range p.running {
		_ = command.Process.Signal(syscall.SIGTERM) // Wait reports a container that has ended already
		if err := command.Wait(); err != nil {
			p.c.t.Errorf("the container %s on %s: %v", name, p.node.Name, err)
		}
	}
	clear(p.running)
}
