//go:build ignore

/*
 * Shortens the minimum RTO of the TCP connections that ride a link.
 *
 * A socket on a link shortens its delayed ACK, which is always safe, and announces the new bound in a TCP option.
 * It lowers its minimum RTO for good only once it knows the far socket's bound, because the minimum reaches the RTO
 * through rttvar, which decays toward a lower minimum but does not rise with a higher one.
 *
 * The handshake seeds rttvar with the default minimum, and no callback comes between a link's SYN and that. So the RTO
 * needs about 15 round trips to come down. The tail loss probe follows the new minimum at once.
 *
 * A client sends its first request before it can have heard the server. The minimum is lowered for that request's tail
 * loss probe alone, and put back before the first ACK reaches rttvar. By default Linux does not delay a connection's
 * first ACKs. A server that does, and runs no nicd, may get the request twice.
 */
#include <stdbool.h>

#include "handshake.h"

/* The kernel lends its structures to GPL-compatible programs only. */
char licence[] SEC("license") = "Dual MIT/GPL";

#define AF_INET 2
#define SOL_TCP 6
/* Linux has this socket option from 6.12. */
#define TCP_BPF_SOCK_OPS_CB_FLAGS 1008
#define USEC_PER_MSEC 1000

/* The kernel refuses a minimum RTO or a delayed ACK of fewer ticks, and a minimum RTO above its default. */
#define FEWEST_TICKS 2
#define DEFAULT_MINIMUM_US 200000

/* The option is an experimental one (RFC 6994), whose identifier spells "ni". */
#define OPTION_KIND 254
#define OPTION_IDENTIFIER 0x6e69
/* The option goes on this many packets in a row, since nothing acknowledges it. */
#define ANNOUNCEMENTS 8

#define WRITE_CALLBACK BPF_SOCK_OPS_WRITE_HDR_OPT_CB_FLAG
#define PARSE_CALLBACK BPF_SOCK_OPS_PARSE_UNKNOWN_HDR_OPT_CB_FLAG
#define PARSE_ALL_CALLBACK BPF_SOCK_OPS_PARSE_ALL_HDR_OPT_CB_FLAG
#define CALLBACKS (WRITE_CALLBACK | PARSE_CALLBACK | PARSE_ALL_CALLBACK)

#define WINDOW_SCALE_KIND 3
#define PUSH_FLAG 0x08

volatile const __u32 tick_us;
/* ack_delay_ms bounds the delayed ACK of a socket that has shortened it. */
volatile const __u8 ack_delay_ms;
/* minimum_us is the configured minimum RTO, or zero for off. */
volatile __u32 minimum_us;

struct inet_connection_sock {
	__u32 icsk_rto_min;
} __attribute__((preserve_access_index));

struct tcp_sock {
	struct inet_connection_sock inet_conn;
	__u32 rttvar_us;
	__u8 bpf_sock_ops_cb_flags;
} __attribute__((preserve_access_index));

struct option {
	__u8 kind;
	__u8 length;
	__be16 identifier;
	__u8 ack_delay_ms;
} __attribute__((packed));

/* A socket has a negotiation if it is on a link. No other socket is touched. */
struct negotiation {
	/* former_minimum_us is a client's own minimum until the server's first segment arrives, and otherwise zero. */
	__u32 former_minimum_us;
	/* lowered_us is the minimum that the client's first request was given, or zero. */
	__u32 lowered_us;
	/* foreign_callbacks were on before this program came to the socket, and so must stay on. */
	__u8 foreign_callbacks;
	__u8 announcements_left;
	bool heard;
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct negotiation);
} negotiations SEC(".maps");

static __always_inline void set_option(void *socket, int name, int value)
{
	bpf_setsockopt(socket, SOL_TCP, name, &value, sizeof(value));
}

static __always_inline void shorten_delayed_ack(void *socket)
{
	set_option(socket, TCP_BPF_DELACK_MAX, FEWEST_TICKS * tick_us);
}

/*
 * lower_minimum keeps the RTO and the tail loss probe of a lone segment from firing before the far socket's delayed
 * ACK. Both are the minimum plus the RTT, rounded up, and so at least one tick longer than the minimum.
 */
static __always_inline void lower_minimum(void *socket, __u32 far_ack_delay_ms)
{
	__u32 far_us = far_ack_delay_ms * USEC_PER_MSEC;
	__u32 us = minimum_us;

	if (!us)
		return;
	if (us < FEWEST_TICKS * tick_us)
		us = FEWEST_TICKS * tick_us;
	if (us + tick_us < far_us)
		us = far_us - tick_us;
	if (us < DEFAULT_MINIMUM_US)
		set_option(socket, TCP_BPF_RTO_MIN, us);
}

static __always_inline struct negotiation *negotiation_of(struct bpf_sock_ops *ops, __u64 flags)
{
	struct bpf_sock *socket = ops->sk;

	return socket ? bpf_sk_storage_get(&negotiations, socket, 0, flags) : 0;
}

/* update_callbacks leaves on only the callbacks that are still needed, so that a settled connection runs no program. */
static __always_inline void update_callbacks(struct bpf_sock_ops *ops, const struct negotiation *negotiation)
{
	int callbacks = ops->bpf_sock_ops_cb_flags & ~CALLBACKS;

	callbacks |= negotiation->foreign_callbacks;
	if (negotiation->announcements_left)
		callbacks |= WRITE_CALLBACK;
	if (!negotiation->heard)
		callbacks |= PARSE_CALLBACK;
	if (negotiation->former_minimum_us)
		callbacks |= PARSE_ALL_CALLBACK;
	bpf_sock_ops_cb_flags_set(ops, callbacks);
}

static __always_inline __u32 minimum_us_of(struct bpf_sock_ops *ops)
{
	struct bpf_sock *common = ops->sk;
	struct tcp_sock *socket = common ? bpf_skc_to_tcp_sock(common) : 0;

	return socket ? socket->inet_conn.icsk_rto_min * tick_us : 0;
}

/*
 * restorable_minimum_us returns a new client's minimum, or zero if it could not be put back in time. Only a scaled
 * window keeps the first ACK off the kernel's fast path, which has no callback.
 */
static __always_inline __u32 restorable_minimum_us(struct bpf_sock_ops *ops)
{
	struct {
		__u8 kind, length, shift;
	} scale = { .kind = WINDOW_SCALE_KIND };
	__u32 us = minimum_us_of(ops);

	if (bpf_load_hdr_opt(ops, &scale, sizeof(scale), 0) != sizeof(scale) || !scale.shift)
		return 0;
	return us > minimum_us && us >= FEWEST_TICKS * tick_us && us <= DEFAULT_MINIMUM_US ? us : 0;
}

/* A minimum that the application or another program has set since the handshake is neither lowered nor put back. */
static __always_inline void lower_for_first_request(struct bpf_sock_ops *ops, struct negotiation *negotiation)
{
	if (!negotiation->former_minimum_us || minimum_us_of(ops) != negotiation->former_minimum_us)
		return;
	lower_minimum(ops, ack_delay_ms);
	negotiation->lowered_us = minimum_us_of(ops);
}

static __always_inline void restore_minimum(struct bpf_sock_ops *ops, struct negotiation *negotiation)
{
	if (!negotiation->former_minimum_us)
		return;
	if (minimum_us_of(ops) == negotiation->lowered_us)
		set_option(ops, TCP_BPF_RTO_MIN, negotiation->former_minimum_us);
	negotiation->former_minimum_us = 0;
	update_callbacks(ops, negotiation);
}

static __always_inline void read_announcement(struct bpf_sock_ops *ops, struct negotiation *negotiation)
{
	/* In a search, the length covers the option as far as its identifier. */
	struct option option = {
		.kind = OPTION_KIND,
		.length = __builtin_offsetof(struct option, ack_delay_ms),
		.identifier = bpf_htons(OPTION_IDENTIFIER),
	};

	if (negotiation->heard || bpf_load_hdr_opt(ops, &option, sizeof(option), 0) != sizeof(option))
		return;
	lower_minimum(ops, option.ack_delay_ms);
	negotiation->heard = true;
	/* The far socket may have begun to listen only after the earlier announcements. */
	negotiation->announcements_left = ANNOUNCEMENTS;
	update_callbacks(ops, negotiation);
}

static __always_inline void write_announcement(struct bpf_sock_ops *ops, struct negotiation *negotiation)
{
	struct option option = {
		.kind = OPTION_KIND,
		.length = sizeof(option),
		.identifier = bpf_htons(OPTION_IDENTIFIER),
		.ack_delay_ms = ack_delay_ms,
	};

	if (!negotiation->announcements_left)
		return;
	if (ops->skb_tcp_flags & PUSH_FLAG)
		lower_for_first_request(ops, negotiation);
	bpf_store_hdr_opt(ops, &option, sizeof(option), 0);
	negotiation->announcements_left--;
	update_callbacks(ops, negotiation);
}

static __always_inline void begin_if_on_link(struct bpf_sock_ops *ops, __u32 initial_sequence)
{
	/* The lookup takes no lock, and is all that a connection to anywhere else costs. */
	if (!minimum_us || !bpf_map_lookup_elem(&nicd_handshakes, &initial_sequence))
		return;
	bpf_map_delete_elem(&nicd_handshakes, &initial_sequence);

	struct negotiation *negotiation = negotiation_of(ops, BPF_SK_STORAGE_GET_F_CREATE);

	if (!negotiation)
		return;
	shorten_delayed_ack(ops);
	negotiation->foreign_callbacks = ops->bpf_sock_ops_cb_flags & CALLBACKS;
	if (ops->op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB)
		negotiation->former_minimum_us = restorable_minimum_us(ops);
	negotiation->announcements_left = ANNOUNCEMENTS;
	update_callbacks(ops, negotiation);
	/* The ACK that completes the handshake has the client's first announcement. */
	read_announcement(ops, negotiation);
}

SEC("sockops")
int nicd_rto(struct bpf_sock_ops *ops)
{
	struct negotiation *negotiation;

	switch (ops->op) {
	case BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB:
		/* A client's count includes its SYN, and any data that Fast Open sent with it. */
		begin_if_on_link(ops, ops->snd_una - ops->bytes_acked);
		break;
	case BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB:
		begin_if_on_link(ops, ops->snd_una - 1);
		break;
	case BPF_SOCK_OPS_HDR_OPT_LEN_CB:
		negotiation = negotiation_of(ops, 0);
		if (negotiation && negotiation->announcements_left)
			bpf_reserve_hdr_opt(ops, sizeof(struct option), 0);
		break;
	case BPF_SOCK_OPS_WRITE_HDR_OPT_CB:
		negotiation = negotiation_of(ops, 0);
		if (negotiation)
			write_announcement(ops, negotiation);
		break;
	case BPF_SOCK_OPS_PARSE_HDR_OPT_CB:
		negotiation = negotiation_of(ops, 0);
		if (!negotiation)
			break;
		restore_minimum(ops, negotiation);
		read_announcement(ops, negotiation);
		break;
	}
	return 1;
}

/* The rest is for connections that were open before their link came up. */

/* IPv4 addresses are held in their IPv6-mapped form. */
struct homes {
	__u8 local[16];
	__u8 remote[16];
};

/* The keys are the links to scan for. A value bounds the delayed ACK of every socket at the remote home, or is zero. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, struct homes);
	__type(value, __u8);
} scanned_links SEC(".maps");

struct sock_common {
	__be32 skc_daddr;
	__be32 skc_rcv_saddr;
	unsigned short skc_family;
	volatile unsigned char skc_state;
	struct in6_addr skc_v6_daddr;
	struct in6_addr skc_v6_rcv_saddr;
} __attribute__((preserve_access_index));

struct bpf_iter__tcp {
	struct sock_common *sk_common;
} __attribute__((preserve_access_index));

static __always_inline void map_ipv4(__u8 address[16], __be32 ipv4)
{
	address[10] = 0xff;
	address[11] = 0xff;
	__builtin_memcpy(address + 12, &ipv4, sizeof(ipv4));
}

static __always_inline __u8 *scanned_link_of(struct sock_common *common)
{
	struct homes homes = {};

	if (common->skc_family == AF_INET) {
		map_ipv4(homes.local, common->skc_rcv_saddr);
		map_ipv4(homes.remote, common->skc_daddr);
	} else {
		bpf_probe_read_kernel(homes.local, sizeof(homes.local), &common->skc_v6_rcv_saddr);
		bpf_probe_read_kernel(homes.remote, sizeof(homes.remote), &common->skc_v6_daddr);
	}
	return bpf_map_lookup_elem(&scanned_links, &homes);
}

/* begin_late starts a negotiation on an open socket. Before Linux 6.12 the callbacks stay off, and nothing follows. */
static __always_inline void begin_late(struct tcp_sock *socket)
{
	struct negotiation *negotiation = bpf_sk_storage_get(&negotiations, socket, 0, 0);
	int callbacks = socket->bpf_sock_ops_cb_flags;

	if (!negotiation) {
		negotiation = bpf_sk_storage_get(&negotiations, socket, 0, BPF_SK_STORAGE_GET_F_CREATE);
		if (!negotiation)
			return;
		negotiation->foreign_callbacks = callbacks & CALLBACKS;
	}
	if (negotiation->heard)
		return;
	negotiation->announcements_left = ANNOUNCEMENTS;
	set_option(socket, TCP_BPF_SOCK_OPS_CB_FLAGS, callbacks | WRITE_CALLBACK | PARSE_CALLBACK);
}

SEC("iter/tcp")
int nicd_rto_scan(struct bpf_iter__tcp *iterator)
{
	struct sock_common *common = iterator->sk_common;

	if (!common || common->skc_state != BPF_TCP_ESTABLISHED)
		return 0;

	__u8 *far_ack_delay_ms = scanned_link_of(common);
	struct tcp_sock *socket = bpf_skc_to_tcp_sock(common);

	if (!far_ack_delay_ms || !socket)
		return 0;
	shorten_delayed_ack(socket);
	begin_late(socket);

	/*
	 * An rttvar below the socket's minimum is left from a route's rto_min, and the RTO is short already. It would
	 * not follow the path's jitter again unless the minimum came down too.
	 */
	bool already_short = socket->rttvar_us < (socket->inet_conn.icsk_rto_min - 1) * tick_us;

	if (!*far_ack_delay_ms && !already_short)
		return 0;
	lower_minimum(socket, *far_ack_delay_ms);

	struct negotiation *negotiation = bpf_sk_storage_get(&negotiations, socket, 0, 0);

	/* The lower minimum is to stay, even for a client that has received nothing yet. */
	if (negotiation)
		negotiation->former_minimum_us = 0;
	return 0;
}
