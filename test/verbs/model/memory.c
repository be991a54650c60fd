/* The model's memory regions. */
#include <sys/mman.h>

#include "parts.h"

#undef ibv_reg_mr

/* Every device hands out the same keys, lowest first, so an untranslated or stale key often names another region. */
static struct ibv_mr *add_region(struct ibv_pd *pd, void *address, size_t length, struct region filled)
{
	struct device *device = device_of(pd->context);
	uint32_t key = 1;
	LOCKED;

	while (key < MOST_KEYS && device->regions[key])
		key++;
	if (key == MOST_KEYS) {
		errno = ENOMEM;
		return NULL;
	}
	struct region *region = malloc(sizeof(*region));
	*region = filled;
	region->public = (struct ibv_mr){ pd->context, pd, address, length, 0, key, key };
	device->regions[key] = region;
	pd->handle++;
	model.objects++;
	return &region->public;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	return add_region(pd, address, length, (struct region){ .iova = iova, .access = access });
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return add_region(pd, address, length, (struct region){ .iova = (uintptr_t)address, .access = access });
}

/* Any file that can be mapped serves as a dma-buf. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	void *address = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	if (address == MAP_FAILED)
		return NULL;
	return add_region(pd, address, length, (struct region){ .iova = iova, .access = access, .is_dmabuf = true });
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	LOCKED;

	if (((struct region *)mr)->is_dmabuf) {
		land_posted_writes(device_of(mr->context));
		munmap(mr->addr, mr->length);
	}
	device_of(mr->context)->regions[mr->lkey] = NULL;
	mr->pd->handle--;
	model.objects--;
	free(mr);
	return 0;
}

int model_regions(int device)
{
	int count = 0;
	LOCKED;

	for (int key = 0; key < MOST_KEYS; key++)
		count += model.devices[device].regions[key] != NULL;
	return count;
}

struct region *region_at(struct ibv_pd *pd, uint32_t key, uint64_t address, uint64_t length, unsigned access)
{
	struct region *region = key < MOST_KEYS ? device_of(pd->context)->regions[key] : NULL;

	if (!region || region->public.pd != pd || (region->access & access) != access || address < region->iova ||
	    address + length > region->iova + region->public.length)
		return NULL;
	return region;
}

char *region_memory(const struct region *region, uint64_t address)
{
	return (char *)region->public.addr + (address - region->iova);
}

/* copy_list copies between data and a part of a request's scatter list. */
bool copy_list(struct qp *qp, const struct wqe *wqe, uint32_t offset, char *data, uint32_t length, bool inward)
{
	for (const struct ibv_sge *sge = wqe->list; length && sge < wqe->list + wqe->wr.num_sge; sge++) {
		uint32_t skipped = MIN(offset, sge->length), part = MIN(length, sge->length - skipped);
		offset -= skipped;
		if (part == 0)
			continue;
		unsigned access = inward ? IBV_ACCESS_LOCAL_WRITE : 0;
		struct region *region = region_at(qp->public.qp_base.pd, sge->lkey, sge->addr, sge->length, access);
		if (!region)
			return false;
		char *memory = region_memory(region, sge->addr + skipped);
		memmove(inward ? memory : data, inward ? data : memory, part);
		data += part;
		length -= part;
	}
	return length == 0;
}

void land_posted_writes(struct device *device)
{
	for (struct posted_write *write; (write = STAILQ_FIRST(&device->posted_writes));) {
		STAILQ_REMOVE_HEAD(&device->posted_writes, entry);
		memcpy(write->to, write->data, write->length);
		free(write);
	}
}
