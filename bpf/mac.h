/* Learns the MAC addresses of the peers' ports. On a switched fabric they tell which link a frame belongs to. */
#pragma once

#include "maps.h"

/*
 * A placeholder is a MAC address from 06:6e:69:60:00:00 to 06:6e:69:6f:ff:ff, which never reaches a wire. The stack is
 * given one for a next hop that it cannot resolve. The last 20 bits are a link, or PLACEHOLDER_PORT and a home port.
 */
#define PLACEHOLDER_PREFIX 0x60696e06
#define PLACEHOLDER_MASK 0xf0ffffff
#define PLACEHOLDER_PORT 0x80000

static __always_inline bool is_placeholder(__u64 mac)
{
	return (mac & PLACEHOLDER_MASK) == PLACEHOLDER_PREFIX;
}

static __always_inline __u64 placeholder(__u32 number)
{
	return PLACEHOLDER_PREFIX | (__u64)bpf_htonl(number) << 16;
}

static __always_inline __u32 placeholder_number(__u64 mac)
{
	return bpf_ntohl(mac >> 16) & 0xfffff;
}

/* path_to_mac returns the switched path from a local port to the peer's port that has a MAC address. */
static __always_inline __u32 path_to_mac(__u32 port, __u64 mac, __u64 peer)
{
	struct mac_key key = { mac, peer, port };

	return index_in(&nicd_macs_1, &key);
}

/* contradicts_peer reports whether the peer's signed messages give its port another MAC address. */
static __always_inline bool contradicts_peer(const struct path *path, __u64 mac)
{
	__u64 told = ONCE(path->told_mac);

	return told && told != mac;
}

/* path_from_mac is path_to_mac for a frame that is to be trusted, so only an address that answered a probe counts. */
static __always_inline __u32 path_from_mac(__u32 port, __u64 mac, __u64 peer)
{
	__u32 index = path_to_mac(port, mac, peer);
	struct path *path = path_at(index);

	return path && ONCE(path->mac) == mac && !contradicts_peer(path, mac) ? index : NONE;
}

static __always_inline void forget_mac(__u32 index, const struct path *path, __u64 mac, __u64 peer)
{
	struct mac_key key = { mac, peer, path->port };

	if (index_in(&nicd_macs_1, &key) == index)
		bpf_map_delete_elem(&nicd_macs_1, &key);
}

/* note_announced_mac keeps the confirmed address as well, since the stack may go on using that for a while. */
GLOBAL int note_announced_mac(__u32 index, __u64 mac)
{
	struct path *path = path_at(index);
	struct mac_key key = { mac, ANY_PEER };

	if (!path || path->routed || path->announced_mac == mac || is_multicast(mac) || is_placeholder(mac))
		return 0;
	if (path->announced_mac != path->mac)
		forget_mac(index, path, path->announced_mac, ANY_PEER);
	ONCE(path->announced_mac) = mac;
	/* A proxy, or another port of the peer, may have answered. The frames to that address are not this link's. */
	if (contradicts_peer(path, mac))
		return 0;
	key.port = path->port;
	return bpf_map_update_elem(&nicd_macs_1, &key, &index, BPF_NOEXIST);
}

/*
 * confirm_mac notes the address that has answered a switched path's probe. Any host that wins the peer's ARP could do
 * that, so the address must also be the one in the peer's signed messages, if those give one.
 */
GLOBAL int confirm_mac(__u32 index, __u64 mac)
{
	struct path *path = path_at(index);
	struct mac_key key = { mac, ANY_PEER };

	if (!path || path->mac == mac || contradicts_peer(path, mac))
		return 0;
	if (path->announced_mac == path->mac)
		ONCE(path->announced_mac) = mac;
	key.port = path->port;
	bpf_map_update_elem(&nicd_macs_1, &key, &index, BPF_ANY);
	key.peer = path->peer;
	bpf_map_update_elem(&nicd_macs_1, &key, &index, BPF_ANY);
	forget_mac(index, path, path->mac, ANY_PEER);
	forget_mac(index, path, path->mac, path->peer);
	ONCE(path->mac) = mac;
	return 0;
}

/* next_hop_mac returns the best address that is known for a path's next hop, or zero. */
static __always_inline __u64 next_hop_mac(const struct path *path)
{
	if (path->routed)
		return ONCE(path->mac);
	return ONCE(path->told_mac) ?: ONCE(path->mac) ?: ONCE(path->announced_mac);
}

static __always_inline struct gateway *gateway_at(__u32 port, const struct address *address)
{
	struct gateway_key key = { *address, port };

	return bpf_map_lookup_elem(&nicd_gateways_1, &key);
}
