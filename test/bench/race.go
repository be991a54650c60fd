package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// raceFigures compare nicd with the alternatives: BIRD with BFD, and MPTCP.
func raceFigures() []figure {
	quick, steady := bird{interval: time.Millisecond}, bird{interval: 10 * time.Millisecond}
	quickRTO, steadyRTO := bird{time.Millisecond, true}, bird{10 * time.Millisecond, true}
	late := lab.Spec{LateCarrier: true}
	race := func(name, panel string, f fault, start meter, spec lab.Spec, rivals ...rival) figure {
		return figure{
			name: "race, " + name, unit: " ms", target: noTarget, panel: panel,
			spec: spec, trial: f.trial(withNicd, start), rivals: rivals,
		}
	}
	against := func(b bird, f fault, start meter, share float64) rival {
		return rival{name: b.String(), trial: f.trial(b.protect, start), share: share}
	}
	mptcp := func(f fault) rival {
		spec := lab.Spec{Multipath: true}
		return rival{name: "MPTCP, tuned", spec: spec, trial: f.trial(withMPTCP, tcpStall), share: 1}
	}
	const (
		udpSilent = "UDP outage when a path goes silent"
		udpCut    = "UDP outage when a cable is pulled"
		tcpSilent = "Longest TCP stall when a path goes silent"
	)
	return []figure{
		race("UDP outage, silent", udpSilent, silent, udpOutage, lab.Spec{},
			against(quick, silent, udpOutage, 0.4), against(steady, silent, udpOutage, 0)),
		{
			name: "race, UDP outage, silent, both daemons killed", unit: " ms", target: noTarget,
			trial: silent.trial(withDeadDaemons, udpOutage), rivals: []rival{against(quick, silent, udpOutage, 0.4)},
		},
		race("UDP outage, one-way fault", "", outbound, udpOutage, lab.Spec{},
			against(quick, outbound, udpOutage, 0.75)),
		race("UDP outage, one-way traffic", "", silent, oneWayOutage, lab.Spec{},
			against(quick, silent, oneWayOutage, 0.75)),
		race("UDP outage, carrier loss", udpCut, cut, udpOutage, lab.Spec{},
			against(quick, cut, udpOutage, 1.0/3), against(steady, cut, udpOutage, 0)),
		race("UDP outage, carrier event held back", "", heldBack, udpOutage, late,
			rival{name: "nicd, silent", trial: silent.trial(withNicd, udpOutage), share: 1}),
		race("TCP stall, silent", tcpSilent, silent, tcpStall, lab.Spec{},
			against(quickRTO, silent, tcpStall, 1), against(steadyRTO, silent, tcpStall, 0), mptcp(silent)),
		race("TCP stall, carrier loss", "", cut, tcpStall, lab.Spec{}, against(quickRTO, cut, tcpStall, 1), mptcp(cut)),
	}
}

// withMPTCP uses both rails at once, which stalls for half as long as keeping the second rail as a backup. A subflow is
// given up after one timeout, and the minimum RTO is 5 ms, as with nicd. The sysctl for that needs Linux 6.11; a
// route's rto_min does not have the same effect.
func withMPTCP(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	from, to = l.Nodes[0].Ports[0], l.Nodes[1].Ports[0]
	for _, node := range l.Nodes {
		err = errors.Join(err, node.Sysctl("mptcp/stale_loss_cnt", "1"), node.Sysctl("ipv4/tcp_rto_min_us", "5000"),
			runAll(ctx, node.Namespace, "ip mptcp limits set subflows 2 add_addr_accepted 2"))
	}
	announce := fmt.Sprintf("ip mptcp endpoint add %s dev eth1 signal", to.Node.Ports[1].Address)
	return from, to, errors.Join(err, runAll(ctx, to.Node.Namespace, announce))
}
