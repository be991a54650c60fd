/* A tc program for the tests, to which every packet of its device is a link's. */
#include <linux/pkt_cls.h>

#include "../handshake.h"

SEC("tc")
int note_all(struct __sk_buff *skb)
{
	void *end = (void *)(long)skb->data_end;
	struct ethhdr *frame = (void *)(long)skb->data;
	struct iphdr *ipv4 = (void *)(frame + 1);
	struct ipv6hdr *ipv6 = (void *)(frame + 1);

	if ((void *)(ipv6 + 1) > end)
		return TC_ACT_UNSPEC;
	if (frame->h_proto == bpf_htons(ETH_P_IP))
		note_handshake(skb, ipv4->protocol, ETH_HLEN + ipv4->ihl * 4);
	else if (frame->h_proto == bpf_htons(ETH_P_IPV6))
		note_handshake(skb, ipv6->nexthdr, ETH_HLEN + sizeof(*ipv6));
	return TC_ACT_UNSPEC;
}
