/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The fabric and its domains. Any thread. */

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "provider.h"

static int
domain_close(struct fid *fid)
{
	struct domain *domain = (struct domain *)fid;

	if (domain->users != 0)
		return -FI_EBUSY;
	domain->fabric->users--;
	close(domain->events);
	pthread_mutex_destroy(&domain->lock);
	free(domain);
	return 0;
}

static struct fi_ops domain_fid_ops = FID_OPS(domain_close, UNSUPPORTED, UNSUPPORTED);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = tfi_vector_open,
	.cq_open = tfi_queue_open,
	.endpoint = tfi_endpoint_open,
	.scalable_ep = UNSUPPORTED,
	.cntr_open = tfi_counter_open,
	.poll_open = UNSUPPORTED,
	.stx_ctx = UNSUPPORTED,
	.srx_ctx = UNSUPPORTED,
	.query_atomic = tfi_query_atomic,
	.query_collective = UNSUPPORTED,
	.endpoint2 = UNSUPPORTED,
};

static int
domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
	    void *context)
{
	struct domain *domain = calloc(1, sizeof(*domain));

	if (domain == NULL)
		return -FI_ENOMEM;
	domain->events = epoll_create1(EPOLL_CLOEXEC);
	if (domain->events < 0) {
		int error = -errno;

		free(domain);
		return error;
	}
	domain->fid = (struct fid_domain){ { FI_CLASS_DOMAIN, context, &domain_fid_ops },
					   &domain_ops,
					   &tfi_region_ops };
	domain->fabric = (struct fabric *)fabric;
	domain->fabric->users++;
	domain->locks = info->domain_attr->threading != FI_THREAD_DOMAIN;
	domain->mr_mode = info->domain_attr->mr_mode;
	pthread_mutex_init(&domain->lock, NULL);
	*opened = &domain->fid;
	return 0;
}

static int
try_one(struct fid *fid)
{
	struct counter *counter = (struct counter *)fid;
	struct queue *queue = (struct queue *)fid;
	bool is_queue = fid->fclass == FI_CLASS_CQ, idle;
	struct domain *domain;
	struct waiter *waiter;

	if (!is_queue && fid->fclass != FI_CLASS_CNTR)
		return -FI_EINVAL;
	domain = is_queue ? queue->domain : counter->domain;
	waiter = is_queue ? &queue->waiter : &counter->waiter;
	if (waiter->events < 0)
		return -FI_EINVAL;
	domain_lock(domain);
	tfi_progress(domain);
	idle = (is_queue ? queue->head == queue->tail
			 : atomic_exchange(&counter->seen, counter->value) == counter->value &&
				   counter->errors == counter->errors_seen) &&
	       tfi_arm(domain, waiter);
	domain_unlock(domain);
	return idle ? 0 : -FI_EAGAIN;
}

static int
fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int error = 0;

	(void)fabric;
	for (int i = 0; i < count && error == 0; i++)
		error = try_one(fids[i]);
	return error;
}

static int
fabric_close(struct fid *fid)
{
	if (((struct fabric *)fid)->users != 0)
		return -FI_EBUSY;
	free(fid);
	return 0;
}

static struct fi_ops fabric_fid_ops = FID_OPS(fabric_close, UNSUPPORTED, UNSUPPORTED);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = domain_open,
	.passive_ep = UNSUPPORTED,
	.eq_open = tfi_event_queue_open,
	.wait_open = UNSUPPORTED,
	.trywait = fabric_trywait,
	.domain2 = UNSUPPORTED,
};

int
tfi_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	struct fabric *fabric = calloc(1, sizeof(*fabric));

	if (fabric == NULL)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &fabric_fid_ops },
					   &fabric_ops,
					   attr->api_version };
	*opened = &fabric->fid;
	return 0;
}
