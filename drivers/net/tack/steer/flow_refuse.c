/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Words a refusal. Any thread may call it. */

#include <stdio.h>

#include "flow_refuse.h"

#define MESSAGE_SIZE 256

static int
refuse(struct rte_flow_error *error, int code, enum rte_flow_error_type type, const void *cause,
       const char *reason)
{
	static _Thread_local char message[MESSAGE_SIZE];
	bool item = type == RTE_FLOW_ERROR_TYPE_ITEM;
	int number = item ? (int)((const struct rte_flow_item *)cause)->type
			  : (int)((const struct rte_flow_action *)cause)->type;
	const char *name = NULL;
	const void *source = (const void *)(uintptr_t)number;

	if (rte_flow_conv(item ? RTE_FLOW_CONV_OP_ITEM_NAME_PTR : RTE_FLOW_CONV_OP_ACTION_NAME_PTR,
			  &name, sizeof(name), source, NULL) >= 0 &&
	    name != NULL)
		snprintf(message, sizeof(message), "%s %s: %s", item ? "item" : "action", name,
			 reason);
	else
		snprintf(message, sizeof(message), "%s %d: %s", item ? "item" : "action", number,
			 reason);
	return rte_flow_error_set(error, code, type, cause, message);
}

int
tack_refuse_item(struct rte_flow_error *error, int code, const struct rte_flow_item *item,
		 const char *reason)
{
	return refuse(error, code, RTE_FLOW_ERROR_TYPE_ITEM, item, reason);
}

int
tack_refuse_action(struct rte_flow_error *error, int code, const struct rte_flow_action *action,
		   const char *reason)
{
	return refuse(error, code, RTE_FLOW_ERROR_TYPE_ACTION, action, reason);
}
