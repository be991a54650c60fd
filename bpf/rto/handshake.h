/*
 * Lets the tc egress program tell the sock_ops program which connections ride a link. A socket cannot tell by its
 * addresses, which NAT and tunnels hide. Its initial sequence number passes through both unchanged.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define HANDSHAKE_GENEVE_PORT 6081
#define HANDSHAKE_GENEVE_OPTION_WORDS 0x3f
#define HANDSHAKE_VXLAN_HAS_VNI 0x08
/* VXLAN's header, and Geneve's without its options. */
#define HANDSHAKE_TUNNEL_HEADER 8
/* The verifier needs a bound on each offset into a packet. */
#define HANDSHAKE_MAX_OFFSET 1024

/* The keys are the sequence numbers of the SYNs and SYN-ACKs that have left by a link. The values are unused. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u8);
} nicd_handshakes SEC(".maps");

static __always_inline void handshake_in_tcp(struct tcphdr *tcp, void *end)
{
	if ((void *)(tcp + 1) > end || !tcp->syn)
		return;

	__u32 sequence = bpf_ntohl(tcp->seq);
	__u8 unused = 0;

	bpf_map_update_elem(&nicd_handshakes, &sequence, &unused, BPF_ANY);
}

static __always_inline void handshake_in_ipv4(struct iphdr *ip, void *end)
{
	if ((void *)(ip + 1) <= end && ip->protocol == IPPROTO_TCP)
		handshake_in_tcp((void *)ip + ip->ihl * 4, end);
}

static __always_inline void handshake_in_ipv6(struct ipv6hdr *ip, void *end)
{
	if ((void *)(ip + 1) <= end && ip->nexthdr == IPPROTO_TCP)
		handshake_in_tcp((void *)(ip + 1), end);
}

/* VXLAN is known by its header, since every overlay has a port of its own. A wrong guess costs one map entry. */
static __always_inline void handshake_in_udp(struct udphdr *udp, void *end)
{
	__u8 *tunnel = (void *)(udp + 1);
	struct ethhdr *frame = (void *)(tunnel + HANDSHAKE_TUNNEL_HEADER);

	if ((void *)frame > end)
		return;
	if (udp->dest == bpf_htons(HANDSHAKE_GENEVE_PORT))
		frame = (void *)frame + (tunnel[0] & HANDSHAKE_GENEVE_OPTION_WORDS) * 4;
	else if (!(tunnel[0] & HANDSHAKE_VXLAN_HAS_VNI))
		return;

	if ((void *)(frame + 1) > end)
		return;
	if (frame->h_proto == bpf_htons(ETH_P_IP))
		handshake_in_ipv4((void *)(frame + 1), end);
	else if (frame->h_proto == bpf_htons(ETH_P_IPV6))
		handshake_in_ipv6((void *)(frame + 1), end);
}

/*
 * note_handshake records a SYN or a SYN-ACK, also inside VXLAN, Geneve or IP in IP. It is for egress only: a socket
 * is this node's if its own sequence number has left by one of this node's links.
 */
static __always_inline void note_handshake(struct __sk_buff *skb, __u8 protocol, __u32 transport_offset)
{
	void *end = (void *)(long)skb->data_end;
	void *transport = (void *)(long)skb->data + (transport_offset & (HANDSHAKE_MAX_OFFSET - 1));

	if (protocol == IPPROTO_TCP)
		handshake_in_tcp(transport, end);
	else if (protocol == IPPROTO_UDP)
		handshake_in_udp(transport, end);
	else if (protocol == IPPROTO_IPIP)
		handshake_in_ipv4(transport, end);
	else if (protocol == IPPROTO_IPV6)
		handshake_in_ipv6(transport, end);
}
