//go:build ignore

/*
 * The two programs of a bypass. One takes a macvlan's frames to a veth pair, and the other takes them from the pair's
 * far end to the macvlan's parent. Their names lack the prefix "nicd_", which marks the programs of a port.
 */
#include <linux/bpf.h>
#include <linux/pkt_cls.h>

#include "../kernel.h"

/* Only GPL-compatible programs may call bpf_probe_read_kernel. */
char licence[] SEC("license") = "Dual MIT/GPL";

/* This flag in skb->tc_index marks the macvlan's frames. The ports' programs use the higher bits. */
#define FROM_MACVLAN 0x0400

/* Each ifindex is in the namespace of the program that uses it. */
volatile const __u32 veth_index, parent_index;

/*
 * drops_frames reports whether a device has no carrier, or has yet to get its qdisc back. The kernel restores the qdisc
 * some time after the carrier.
 */
static __always_inline int drops_frames(struct net_device *device)
{
	struct netdev_queue *queue = BPF_CORE_READ(device, _tx);

	if (BPF_CORE_READ(device, state) & LINK_STATE_NOCARRIER)
		return 1;
	return BPF_CORE_READ(queue, qdisc) != BPF_CORE_READ(queue, qdisc_sleeping);
}

/* nicdbypass_veth takes only what the macvlan would drop. A macvlan that its owner has turned off stays silent. */
SEC("tc")
int nicdbypass_veth(struct __sk_buff *skb)
{
	struct net_device *macvlan = BPF_CORE_READ((struct sk_buff *)skb, dev);

	if (!drops_frames(macvlan) || BPF_CORE_READ_BITFIELD_PROBED(macvlan, proto_down))
		return TC_ACT_UNSPEC;
	skb->tc_index |= FROM_MACVLAN;
	return bpf_redirect(veth_index, 0);
}

/* nicdbypass_port drops what the pod sends by the veth itself, which would show the switch a further MAC address. */
SEC("tc")
int nicdbypass_port(struct __sk_buff *skb)
{
	if (!(skb->tc_index & FROM_MACVLAN))
		return TC_ACT_SHOT;
	skb->tc_index ^= FROM_MACVLAN;
	return bpf_redirect(parent_index, 0);
}

/* nicdbypass_find is never attached. The daemon runs it to learn whether a device has a macvlan or the like on it. */
SEC("tc")
int nicdbypass_find(struct __sk_buff *skb)
{
	return BPF_CORE_READ((struct sk_buff *)skb, dev, rx_handler) != 0;
}
