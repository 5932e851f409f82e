/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Registered memory. That only gives it a key: nothing is pinned. Any thread. */

#include "provider.h"

#define CLOSE_PATIENCE_MS 1000

static int
region_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct region *region = (struct region *)fid;

	if (other->fclass == FI_CLASS_EP)
		return 0;
	if (other->fclass != FI_CLASS_CNTR || flags != FI_REMOTE_WRITE || region->counter != NULL)
		return -FI_EINVAL;
	domain_lock(region->domain);
	region->counter = (struct counter *)other;
	region->counter->users++;
	domain_unlock(region->domain);
	return 0;
}

static int
region_control(struct fid *fid, int command, void *argument)
{
	(void)fid;
	(void)argument;
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static bool
is_unused(const void *region)
{
	return ((const struct region *)region)->users == 0;
}

/* A transfer that has begun must end first, since the program may then free the memory. */
static int
region_close(struct fid *fid)
{
	struct region *region = (struct region *)fid;
	struct domain *domain = region->domain;

	domain_lock(domain);
	if (!is_unused(region) && !tfi_wait_alone(domain, is_unused, region, CLOSE_PATIENCE_MS)) {
		domain_unlock(domain);
		return -FI_EBUSY;
	}
	LIST_REMOVE(region, in_bucket);
	if (region->counter != NULL)
		region->counter->users--;
	domain_unlock(domain);
	domain->users--;
	free(region);
	return 0;
}

static struct fi_ops fid_ops = FID_OPS(region_close, region_bind, region_control);

static int
enter(struct domain *domain, struct region *region, uint64_t key)
{
	/* Nobody will name memory that is registered for local use, so its key may repeat. */
	if ((domain->mr_mode & (FI_MR_PROV_KEY | MR_BASIC)) != 0)
		key = domain->next_key++;
	else if ((region->access & REMOTE_ACCESS) != 0 && tfi_region_find(domain, key) != NULL)
		return -FI_ENOKEY;
	region->fid.key = key;
	LIST_INSERT_HEAD(&domain->regions[key % REGION_BUCKETS], region, in_bucket);
	domain->users++;
	return 0;
}

static int
region_reg(struct fid *fid, const void *bytes, size_t length, uint64_t access, uint64_t offset,
	   uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	struct domain *domain = (struct domain *)fid;
	struct region *region;
	int error;

	if ((flags & ~FI_RMA_EVENT) != 0)
		return -FI_EBADFLAGS;
	region = malloc(sizeof(*region));
	if (region == NULL)
		return -FI_ENOMEM;
	*region = (struct region){
		.fid.fid = { FI_CLASS_MR, context, &fid_ops },
		.domain = domain,
		.bytes = (char *)bytes,
		.length = length,
		.start = (domain->mr_mode & (FI_MR_VIRT_ADDR | MR_BASIC)) != 0 ? (uintptr_t)bytes
									       : offset,
		.access = access,
	};
	domain_lock(domain);
	error = enter(domain, region, key);
	domain_unlock(domain);
	if (error != 0)
		free(region);
	else
		*mr = &region->fid;
	return error;
}

static int
region_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
	    uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	if (count != 1)
		return -FI_EINVAL;
	return region_reg(fid, iov->iov_base, iov->iov_len, access, offset, key, flags, mr,
			  context);
}

static int
region_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
	return region_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
			   attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr tfi_region_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = region_reg,
	.regv = region_regv,
	.regattr = region_regattr,
};
