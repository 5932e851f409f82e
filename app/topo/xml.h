/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Another machine's topology, from an hwloc XML file. One thread. */

#ifndef TACK_TOPO_XML_H
#define TACK_TOPO_XML_H

#include "tack_topo.h"

/* "-" is standard input. A file that crashes hwloc ends the process, with one line. */
int load_xml(struct tack_topo **topo, const char *path, struct tack_topo_error *error);

#endif /* TACK_TOPO_XML_H */
