/* Protection domains, and their twins: the same memory, registered on another device. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "state.h"

struct ibv_pd *ibv_alloc_pd(struct ibv_context *real_context)
{
	real_load();
	struct ibv_pd *pd = real.alloc_pd(real_context);
	struct context *context = context_of(real_context);
	struct domain *domain = pd && context ? calloc(1, sizeof(*domain)) : NULL;
	if (!domain)
		return pd;
	domain->context = context;
	domain->pd = pd;
	if (!object_add(context, pd, domain))
		free(domain);
	return pd;
}

/* twin_close needs a twin with no lane. The caller holds only the control lock. */
static void twin_close(struct domain *domain, int device)
{
	struct twin *twin = &domain->twins[device];
	struct region *region;

	if (!twin->pd)
		return;
	lock_data(domain->context);
	twin->unflushed = false; /* so that posting no longer touches the twin */
	unlock_data(domain->context);
	flusher_close(twin);
	LIST_FOREACH(region, &domain->regions, entry) {
		if (region->twins[device])
			real.dereg_mr(region->twins[device]);
		region->twins[device] = NULL;
	}
	real.dealloc_pd(twin->pd);
	twin->pd = NULL;
}

/* A queue pair that may still move keeps every twin, so that memory is not registered again for each new standby. */
static bool needs_twin(const struct qp *qp, int device)
{
	const struct connection *c = &qp->c;
	bool may_leave_home = c->paired && !c->reason && !home_reason(qp);

	if (c->is_loopback)
		return qp->domain->twins[device].unflushed;
	return may_leave_home || c->standby || (c->active && c->active->device == device);
}

static bool is_needed(const struct domain *domain, int device)
{
	bool needed = false;

	lock_data(domain->context);
	for (const struct qp *qp = LIST_FIRST(&library.qps); qp && !needed; qp = LIST_NEXT(qp, entry))
		needed = qp->domain == domain && needs_twin(qp, device);
	unlock_data(domain->context);
	return needed;
}

/* twins_trim unpins a domain's memory where no queue pair needs it. The caller holds only the control lock. */
void twins_trim(struct domain *domain)
{
	for (int i = 0; i < MAX_DEVICES; i++)
		if (domain->twins[i].pd && !is_needed(domain, i))
			twin_close(domain, i);
}

static void domain_free(struct domain *domain)
{
	for (int i = 0; i < MAX_DEVICES; i++)
		twin_close(domain, i);
	table_clear(&domain->by_lkey);
	table_clear(&domain->by_rkey);
	table_clear(&domain->retired_keys);
	free(domain);
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	real_load();
	struct domain *domain = object_of(pd->context, pd);
	if (!domain)
		return real.dealloc_pd(pd);

	/* The entry goes first, because another thread may get the same address for a new object. */
	lock_control();
	object_remove(domain->context, pd);
	int error = real.dealloc_pd(pd);
	if (error)
		object_add(domain->context, pd, domain);
	else
		domain_free(domain);
	unlock_control();
	return error;
}

/* domain_refuse keeps a domain's queue pairs at home from now on. */
void domain_refuse(struct ibv_pd *pd, enum reason reason)
{
	struct domain *domain = object_of(pd->context, pd);
	struct qp *qp;

	if (!domain)
		return;
	lock_control();
	domain->reason = reason;
	LIST_FOREACH(qp, &library.qps, entry)
		if (qp->domain == domain)
			qp_wake(qp);
	unlock_control();
}

struct ibv_mr *region_register(const struct region *region, struct ibv_pd *pd)
{
	if (region->fd >= 0)
		return real.reg_dmabuf_mr(pd, region->offset, region->length, region->iova, region->fd, region->access);
	return real.reg_mr_iova2(pd, region->address, region->length, region->iova, region->access);
}

static void register_twin(struct domain *domain, struct region *region, int device)
{
	struct ibv_mr *twin = region_register(region, domain->twins[device].pd);

	lock_data(domain->context);
	region->twins[device] = twin;
	unlock_data(domain->context);
	if (!twin)
		domain_refuse(domain->pd, REASON_MEMORY);
}

/* region_add takes a copy of a region that the program has registered. The caller holds the control lock. */
bool region_add(struct domain *domain, const struct region *registered)
{
	struct region *region = malloc(sizeof(*region));

	if (!region)
		return false;
	*region = *registered;
	/* A program may close a dma-buf's descriptor at once, and a twin may be needed later. */
	if (registered->fd >= 0)
		region->fd = fcntl(registered->fd, F_DUPFD_CLOEXEC, 3);
	if (registered->fd >= 0 && region->fd < 0) {
		free(region);
		return false;
	}
	LIST_INSERT_HEAD(&domain->regions, region, entry);
	unseen_add_key(domain, region->mr->rkey);
	for (int i = 0; i < MAX_DEVICES; i++)
		if (domain->twins[i].pd)
			register_twin(domain, region, i);
	lock_data(domain->context);
	bool added = table_put(&domain->by_lkey, region->mr->lkey, region) &&
		     table_put(&domain->by_rkey, region->mr->rkey, region);
	unlock_data(domain->context);
	return added;
}

/* A twin pins its memory again. Under a limit, that could make a later registration of the program's fail. */
static bool may_pin_twice(void)
{
	struct rlimit limit;

	return geteuid() == 0 || (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY);
}

/* twin_open registers all of a domain's memory on a device. The caller holds only the control lock. */
bool twin_open(struct domain *domain, int device)
{
	struct adapter *adapter = &library.devices[device].adapter;
	struct twin *twin = &domain->twins[device];
	struct region *region;

	if (twin->pd)
		return true;
	if (!may_pin_twice()) {
		domain_refuse(domain->pd, REASON_MEMLOCK);
		return false;
	}
	if (!adapter->context)
		adapter->context = real_open(library.devices[device].name);
	if (adapter->context)
		twin->pd = real.alloc_pd(adapter->context);
	if (!twin->pd)
		return false;
	LIST_FOREACH(region, &domain->regions, entry)
		register_twin(domain, region, device);
	return true;
}
