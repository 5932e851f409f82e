/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Says which item or action is refused. The message lasts until this thread's next refusal. */

#ifndef TACK_FLOW_REFUSE_H
#define TACK_FLOW_REFUSE_H

#include <rte_flow.h>

/* These fill in `error`, and return -code. */
int tack_refuse_item(struct rte_flow_error *error, int code, const struct rte_flow_item *item,
		     const char *reason);
int tack_refuse_action(struct rte_flow_error *error, int code, const struct rte_flow_action *action,
		       const char *reason);

#endif /* TACK_FLOW_REFUSE_H */
