/* The program's calls that register and deregister memory. */
#include <unistd.h>

#include "state.h"

/*
 * register_fresh registers a region under a key that no peer has cached for an earlier region. It holds each such key
 * while it asks for another, so the depth is at most the number of retired keys.
 */
static struct ibv_mr *register_fresh(struct domain *domain, const struct region *region, struct ibv_mr *mr)
{
	if (!mr || !key_is_cached(domain, mr->rkey))
		return mr;
	struct ibv_mr *fresh = register_fresh(domain, region, region_register(region, domain->pd));
	int error = errno;
	real.dereg_mr(mr);
	errno = error;
	return fresh;
}

static struct ibv_mr *register_region(struct ibv_pd *pd, struct region region)
{
	real_load();
	struct ibv_mr *mr = region_register(&region, pd);
	struct domain *domain = mr ? object_of(pd->context, pd) : NULL;
	if (!domain)
		return mr;

	lock_control();
	region.mr = register_fresh(domain, &region, mr);
	if (region.mr && !region_add(domain, &region))
		domain_refuse(pd, REASON_RESOURCES);
	unlock_control();
	return region.mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	struct region region = { .address = address, .length = length, .iova = iova, .access = access, .fd = -1 };

	return register_region(pd, region);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	struct region region = { .offset = offset, .length = length, .iova = iova, .access = access, .fd = fd };

	real_load();
	if (!real.reg_dmabuf_mr) { /* a program that uses dlvsym finds this export even with an old libibverbs */
		errno = EOPNOTSUPP;
		return NULL;
	}
	if (fd < 0) /* NCCL passes -1 to learn whether the device supports dma-buf */
		return real.reg_dmabuf_mr(pd, offset, length, iova, fd, access);
	return register_region(pd, region);
}

/* forget_region deregisters a region's twins, so that no lane reaches the memory. The caller holds the control lock. */
static void forget_region(struct ibv_mr *mr)
{
	struct domain *domain = object_of(mr->context, mr->pd);
	struct region *region = domain ? table_get(&domain->by_lkey, mr->lkey) : NULL;

	if (!region)
		return;
	lock_data(domain->context);
	table_remove(&domain->by_lkey, mr->lkey);
	table_remove(&domain->by_rkey, mr->rkey);
	unlock_data(domain->context);
	if (region->told)
		key_retire(domain, mr->rkey);
	for (int i = 0; i < MAX_DEVICES; i++)
		if (region->twins[i])
			real.dereg_mr(region->twins[i]);
	if (region->fd >= 0)
		close(region->fd);
	LIST_REMOVE(region, entry);
	free(region);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	real_load();
	lock_control();
	forget_region(mr);
	unlock_control();
	return real.dereg_mr(mr);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length, int access)
{
	real_load();
	lock_control();
	forget_region(mr);
	domain_refuse(mr->pd, REASON_MEMORY);
	if (flags & IBV_REREG_MR_CHANGE_PD && pd)
		domain_refuse(pd, REASON_MEMORY);
	unlock_control();
	return real.rereg_mr(mr, flags, pd, address, length, access);
}
