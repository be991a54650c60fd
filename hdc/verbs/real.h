/* The functions of the real libibverbs. The library calls no other, since the plain names are its own exports. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova
#undef ibv_query_port

#define REAL_FUNCTIONS(X) \
	X(get_device_list, "1.1") X(free_device_list, "1.1") X(open_device, "1.1") X(close_device, "1.1") \
	X(query_device, "1.1") X(query_port, "1.1") X(query_gid, "1.1") X(get_async_event, "1.1") \
	X(ack_async_event, "1.1") X(alloc_pd, "1.1") X(dealloc_pd, "1.1") X(reg_mr_iova2, "1.8") \
	X(reg_dmabuf_mr, "1.12") X(rereg_mr, "1.1") X(dereg_mr, "1.1") X(create_comp_channel, "1.0") \
	X(destroy_comp_channel, "1.0") X(create_cq, "1.1") X(resize_cq, "1.1") X(destroy_cq, "1.1") \
	X(get_cq_event, "1.1") X(ack_cq_events, "1.1") X(create_qp, "1.1") X(modify_qp, "1.1") X(query_qp, "1.1") \
	X(destroy_qp, "1.1") X(qp_to_qp_ex, "1.6") X(create_srq, "1.1") X(destroy_srq, "1.1")

#define DECLARE_REAL(name, version) __typeof__(ibv_##name) *name;
extern struct real {
	REAL_FUNCTIONS(DECLARE_REAL)
} real;

/* real_load fills in the functions. A program that can call an export has loaded a library that defines it. */
void real_load(void);
/* real_open opens a device by name, for the library's own use. */
struct ibv_context *real_open(const char *name);
/*
 * real_pages allocates zeroed memory for the library to register. The memory has pages of its own, because after
 * ibv_fork_init a registered page is missing from the child of a fork.
 */
void *real_pages(size_t size);
/* real_set_error puts a queue pair in the error state. */
int real_set_error(struct ibv_qp *qp);
int real_set_init(struct ibv_qp *qp, uint8_t port, unsigned access);
/* real_connect takes a queue pair from INIT to RTS, with the attributes that those two steps need. */
int real_connect(struct ibv_qp *qp, struct ibv_qp_attr attr);
/* real_loopback returns the attributes for connecting to a queue pair on the same port. */
struct ibv_qp_attr real_loopback(const void *gid, uint8_t port, uint8_t gid_index, uint32_t qp_num);
/* real_milliseconds reads a monotonic clock, for a wait on a device within one call. */
uint64_t real_milliseconds(void);
/* real_await polls for one completion for a second at most, and returns its status, or -1. */
int real_await(struct ibv_cq *cq);
