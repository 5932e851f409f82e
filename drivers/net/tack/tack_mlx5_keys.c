/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The devargs of DPDK's mlx5 driver, from 22.11 to 26.07. Constant data. */

#include <stddef.h>
#include <stdint.h>

#include "tack_mlx5_keys.h"

/* clang-format off */
#define TUNES(name) { name, NULL, NULL, 0, 0 }
#define NEVER 1, 0

const struct tack_mlx5_key tack_mlx5_keys[] = {
	{ "rxq_cqe_comp_en", "cqe_comp", NULL, 0, 4 },
	{ "mprq_en", "mprq", NULL, 0, 1 },
	{ "txq_inline_min", "min_inline", NULL, 0, 256 },
	/* Packets go in multi-packet WQEs, so that limit comes first. Each has an older name. */
	{ "txq_inline_mpw", "inline", NULL, 0, UINT16_MAX },
	{ "txq_max_inline_len", "inline", NULL, 0, UINT16_MAX },
	{ "txq_inline_max", "inline", NULL, 0, UINT16_MAX },
	{ "txq_inline", "inline", NULL, 0, UINT16_MAX },

	{ "cmd_fd", NULL, "a device that another has opened", NEVER },
	{ "pd_handle", NULL, "another's protection domain", NEVER },
	{ "representor", NULL, "representors", NEVER },
	{ "repr_matching_en", NULL, "rules across representors", 1, 1 },
	{ "class", NULL, "a class of device other than eth", NEVER },
	{ "delay_drop", NULL, "a card that waits for Rx buffers", 0, 0 },
	{ "dv_flow_en", NULL, "the template API of rte_flow", 0, 1 },
	{ "dv_xmeta_en", NULL, "flow metadata", 0, 0 },
	{ "l3_vxlan_en", NULL, "rules on VXLAN-GPE", 0, 0 },
	{ "lacp_by_user", NULL, "a kernel bond's LACP frames", 0, 0 },
	{ "tx_pp", NULL, "send scheduling", 0, 0 },

	TUNES("allow_duplicate_pattern"), TUNES("decap_en"), TUNES("dv_esw_en"),
	TUNES("fdb_def_rule_en"), TUNES("hp_buf_log_sz"), TUNES("lro_timeout_usec"),
	TUNES("max_dump_files_num"), TUNES("mprq_log_stride_num"), TUNES("mprq_log_stride_size"),
	TUNES("mprq_max_memcpy_len"), TUNES("mr_ext_memseg_en"), TUNES("mr_mempool_reg_en"),
	TUNES("probe_opt_en"), TUNES("reclaim_mem_mode"), TUNES("rx_vec_en"),
	TUNES("rxq_pkt_pad_en"), TUNES("rxqs_min_mprq"), TUNES("service_core"), TUNES("sq_db_nc"),
	TUNES("svc_cycle_time"), TUNES("sys_mem_en"), TUNES("tx_burst_bound"), TUNES("tx_db_nc"),
	TUNES("tx_skew"), TUNES("tx_typical_pkt_sz"), TUNES("tx_vec_en"), TUNES("txq_mem_algn"),
	TUNES("txq_mpw_en"), TUNES("txq_mpw_hdr_dseg_en"), TUNES("txqs_max_vec"),
	TUNES("txqs_min_inline"), TUNES("vf_nl_en"),
};
/* clang-format on */
