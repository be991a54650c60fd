package hosts

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/nicd/nicd/internal/lab"
)

// cniPath is where Debian's containernetworking-plugins has its programs.
const cniPath = "/usr/lib/cni"

// Containers is Docker's default network: a bridge, masquerade and published ports. It needs the CNI plug-ins
// and iptables.
var Containers = Setup{Name: "containers behind NAT", build: func(s *Site) {
	first := firstOpenPort + len(s.Flows)
	client := s.addContainer(s.a)
	server := s.addContainer(s.b, first, first+1)

	flow := betweenHomes("from a container to a published port", s.a, s.b)
	flow.Client.In = client
	flow.Server.In = server
	flow.Device = "ctr0"
	s.addFlow(flow, s.b.home(), firstOpenPort)
	flow.Name = "from a host to a published port"
	flow.Client.In = s.a.Namespace
	s.addFlow(flow, s.b.home(), firstOpenPort)
	flow = betweenHomes("from a container to a host", s.b, s.a)
	flow.Client.In = server
	s.addFlow(flow, s.a.home(), firstOpenPort)
}}

func (s *Site) addContainer(own side, published ...int) *lab.Namespace {
	container := s.addHost(own.Name + "-container")
	call := func(plugin, keys string) string {
		return s.run(own, `echo '{"cniVersion": "1.0.0", "name": "lab", "type": %q, %s}' |
			CNI_COMMAND=ADD CNI_CONTAINERID=lab CNI_IFNAME=ctr0 CNI_NETNS=%s CNI_PATH=%s %[4]s/%[1]s`,
			plugin, keys, container.Path(), cniPath)
	}
	result := call("bridge", fmt.Sprintf(`"bridge": "docker0", "isDefaultGateway": true, "ipMasq": true,
		"ipam": {"type": "static", "addresses": [{"address": "%s", "gateway": "%s"}]}`,
		s.address(bridgeNetwork, 0, 2), s.address(bridgeNetwork, 0, 1).Addr()))
	var mappings []string
	for _, port := range published {
		for _, protocol := range []string{"tcp", "udp"} {
			mappings = append(mappings,
				fmt.Sprintf(`{"hostPort": %d, "containerPort": %[1]d, "protocol": %q}`, port, protocol))
		}
	}
	call("portmap", fmt.Sprintf(`"runtimeConfig": {"portMappings": [%s]}, "prevResult": %s`,
		strings.Join(mappings, ", "), result))
	return container.Namespace
}

// Pods gives each node a pod whose subnet is routed by way of the node's home, as Calico and flannel's host-gw do.
var Pods = Setup{Name: "routed pods", build: func(s *Site) {
	s.routeBehindHomes(podNetwork)
	flow, server := s.addPods("between pods", podNetwork, "pod", 1500)
	s.addFlow(flow, server, firstOpenPort)

	fromHost := flow
	fromHost.Name = "from a host to a pod"
	fromHost.Client.In = s.a.Namespace
	fromHost.Source = s.a.home()
	s.addFlow(fromHost, server, firstOpenPort)
}}

// routeBehindHomes gives each node a subnet of a network, as a prefix of its home.
func (s *Site) routeBehindHomes(network int) {
	s.onBoth(func(own, peer side) {
		s.run(own, "ip route add %s via %s dev eth0", s.address(network, peer.number, 0), s.nextHop(own, peer, 0))
		subnet := s.address(network, own.number, 0)
		s.listPrefix(own, subnet)
		if s.lab.Topology >= lab.Routed {
			s.do(func() error { return own.Ports[0].RouteBehind(subnet) })
		}
	})
}

// addPods gives each node a pod in a network, and describes a flow from the first pod to the second pod's address.
func (s *Site) addPods(name string, network int, device string, mtu int) (Flow, netip.Addr) {
	add := func(own side) Endpoint {
		pod := s.addHost(own.Name + "-" + device)
		gateway := s.address(network, own.number, 1)
		s.sysctl(own.Node, s.byVersion("ipv4/ip_forward", "ipv6/conf/all/forwarding"), "1")
		s.run(own, "ip link add %s mtu %d type veth peer name %[1]s0 mtu %[2]d netns %s", device, mtu, pod.Path())
		s.addAddress(own.Node, device, gateway)
		s.addAddress(pod, device+"0", s.address(network, own.number, 2))
		s.run(pod, "ip route add default via %s", gateway.Addr())
		return Endpoint{In: pod.Namespace}
	}
	flow := Flow{Name: name, Client: add(s.a), Server: add(s.b), Device: device + "0"}
	flow.Source = s.address(network, s.a.number, 2).Addr()
	return flow, s.address(network, s.b.number, 2).Addr()
}
