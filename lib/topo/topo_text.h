/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Messages and names, for lib/topo and tack-topo. It needs no hwloc, and keeps no state. */

#ifndef TACK_TOPO_TEXT_H
#define TACK_TOPO_TEXT_H

#include "tack_topo.h"

void topo_explain(struct tack_topo_error *error, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Explains, and gives the code negated. It keeps errno, so that can be the code. */
#define TOPO_FAIL(error, code, ...) (topo_explain(error, __VA_ARGS__), -(code))
void topo_copy_name(char *to, size_t size, const char *from);
/* Rewrites an address in full; false if the text is none. */
bool topo_normalize_pci(const char *text, char *pci);
/* Copies a list's next word, of TACK_TOPO_NAME_SIZE at most: 1, 0 at the end, or an error. */
int topo_next_word(const char **list, char *word, struct tack_topo_error *error);

#endif /* TACK_TOPO_TEXT_H */
