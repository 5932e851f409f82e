/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Counters of completed operations. Any thread. */

#include "provider.h"

struct goal {
	const struct counter *counter;
	uint64_t value;
	uint64_t errors;
};

static uint64_t
read_after_progress(struct counter *counter, const uint64_t *field)
{
	uint64_t value;

	domain_lock(counter->domain);
	tfi_progress(counter->domain);
	value = *field;
	domain_unlock(counter->domain);
	return value;
}

static int
change(struct fid_cntr *cntr, bool errors, bool adding, uint64_t value)
{
	struct counter *counter = (struct counter *)cntr;
	uint64_t *field = errors ? &counter->errors : &counter->value;

	domain_lock(counter->domain);
	*field = value + (adding ? *field : 0);
	if (errors && !adding)
		counter->errors_seen = value;
	if (counter->waiter.armed)
		tfi_wake(&counter->waiter);
	domain_unlock(counter->domain);
	return 0;
}

static uint64_t
counter_read(struct fid_cntr *cntr)
{
	struct counter *counter = (struct counter *)cntr;
	uint64_t value = read_after_progress(counter, &counter->value);

	counter->seen = value;
	return value;
}

static uint64_t
counter_readerr(struct fid_cntr *cntr)
{
	struct counter *counter = (struct counter *)cntr;
	uint64_t errors = read_after_progress(counter, &counter->errors);

	counter->errors_seen = errors;
	return errors;
}

static int
counter_add(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, false, true, value);
}

static int
counter_set(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, false, false, value);
}

static int
counter_adderr(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, true, true, value);
}

static int
counter_seterr(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, true, false, value);
}

static bool
is_reached(const void *subject)
{
	const struct goal *goal = subject;

	return goal->counter->value >= goal->value || goal->counter->errors != goal->errors;
}

/* An error that came before the call ends it too, until the program has read the count of those. */
static int
counter_wait(struct fid_cntr *cntr, uint64_t threshold, int timeout_ms)
{
	struct counter *counter = (struct counter *)cntr;
	const struct goal goal = { counter, threshold, counter->errors_seen };
	int result = -FI_ETIMEDOUT;

	domain_lock(counter->domain);
	if (tfi_wait(counter->domain, &counter->waiter, is_reached, &goal, timeout_ms))
		result = counter->value >= threshold ? 0 : -FI_EAVAIL;
	if (result == -FI_EAVAIL)
		counter->errors_seen = counter->errors;
	domain_unlock(counter->domain);
	return result;
}

static int
counter_control(struct fid *fid, int command, void *argument)
{
	return tfi_waiter_control(&((struct counter *)fid)->waiter, command, argument);
}

static int
counter_close(struct fid *fid)
{
	struct counter *counter = (struct counter *)fid;

	if (counter->users != 0)
		return -FI_EBUSY;
	counter->domain->users--;
	tfi_waiter_close(&counter->waiter);
	free(counter);
	return 0;
}

static struct fi_ops fid_ops = FID_OPS(counter_close, UNSUPPORTED, counter_control);

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

int
tfi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **cntr,
		 void *context)
{
	struct counter *counter;
	int error;

	if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags != 0)
		return -FI_EINVAL;
	counter = calloc(1, sizeof(*counter));
	if (counter == NULL)
		return -FI_ENOMEM;
	counter->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &fid_ops }, &counter_ops };
	counter->domain = (struct domain *)domain;
	counter->domain->users++;
	error = tfi_waiter_open(&counter->waiter, counter->domain, attr->wait_obj);
	if (error != 0)
		counter_close(&counter->fid.fid);
	else
		*cntr = &counter->fid;
	return error;
}
