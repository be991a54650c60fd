//go:build ignore

/*
 * The two programs of a bypass. One takes a macvlan's frames to a veth pair, and the other takes them from the pair's
 * far end to the macvlan's parent.
 */
#include <linux/bpf.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

/* Only GPL-compatible programs may call bpf_probe_read_kernel. */
char licence[] SEC("license") = "Dual MIT/GPL";

#define LINK_STATE_NOCARRIER (1 << 2)

struct net_device {
	unsigned long state;
} __attribute__((preserve_access_index));

struct sk_buff {
	struct net_device *dev;
} __attribute__((preserve_access_index));

/* Each ifindex is in the namespace of the program that uses it. */
volatile const __u32 veth_index, parent_index;

/* nicd_to_veth acts only while the macvlan has no carrier, so that a bypass may outlast its daemon. */
SEC("tc")
int nicd_to_veth(struct __sk_buff *skb)
{
	unsigned long state = BPF_CORE_READ((struct sk_buff *)skb, dev, state);

	return state & LINK_STATE_NOCARRIER ? bpf_redirect(veth_index, 0) : TC_ACT_UNSPEC;
}

SEC("tc")
int nicd_to_parent(struct __sk_buff *skb)
{
	return bpf_redirect(parent_index, 0);
}
