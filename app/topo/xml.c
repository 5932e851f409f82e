/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads an hwloc XML file, and says what is wrong with one that hwloc refuses. One thread. */

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topo_text.h"
#include "xml.h"

#define MAX_FILE_MIB 64
#define SPARE_STACK_SIZE 65536

/* Returns the length; the text ends with a zero. A pipe has no size, so the buffer is the limit. */
static int
read_text(const char *path, char **text, struct tack_topo_error *error)
{
	const size_t most = (size_t)MAX_FILE_MIB << 20;
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	size_t length = 0;
	int failure;

	if (file == NULL)
		return TOPO_FAIL(error, errno, "cannot open %.160s: %s", path, strerror(errno));
	*text = calloc(1, most + 2);
	if (*text != NULL)
		length = fread(*text, 1, most + 1, file);
	failure = *text == NULL || ferror(file) ? errno : 0;
	if (file != stdin)
		fclose(file);
	if (failure != 0)
		return TOPO_FAIL(error, failure, "cannot read %.160s: %s", path, strerror(failure));
	if (length > most)
		return TOPO_FAIL(error, EFBIG, "%.160s is over %d MiB, too large for a topology",
				 path, MAX_FILE_MIB);
	return length;
}

static const char *
explain_refusal(const char *text, size_t length)
{
	if (length == 0)
		return "it is empty";
	if (strncmp(text, "\x1f\x8b", 2) == 0)
		return "it is compressed";
	if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
		return "it is in UTF-16; save it as UTF-8";
	if (strstr(text, "<topology") == NULL)
		return "write one with 'lstopo FILE.xml'";
	if (strstr(text, "<topology version=\"3") != NULL)
		return "it is in format 3; write it with 'lstopo --export-xml-flags v2'";
	if (strstr(text, "</topology>") == NULL)
		return "it is cut short";
	if (strstr(text, "<!--") != NULL)
		return "perhaps for its comments, which hwloc reads only with its libxml2 plugin";
	return "hwloc refuses it; HWLOC_XML_VERBOSE=1 shows why";
}

/* Without its libxml2 plugin, hwloc knows only Unix's line ends. Returns the new length. */
static size_t
unify_line_ends(char *text, size_t length)
{
	size_t kept = 0;

	for (size_t i = 0; i < length; i++) {
		if (text[i] != '\r')
			text[kept++] = text[i];
		else if (text[i + 1] != '\n')
			text[kept++] = '\n';
	}
	text[kept] = '\0';
	return kept;
}

/* hwloc trusts a well-formed file, so missing parts or endless nesting can crash it. */
static void
report_damaged_file(int number)
{
	static const char message[] = "tack-topo: the file is not a valid hwloc XML topology\n";

	(void)number;
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(EXIT_FAILURE);
}

static int
load_guarded(struct tack_topo **topo, const struct tack_topo_xml *xml,
	     struct tack_topo_error *error)
{
	static char spare_stack[SPARE_STACK_SIZE];
	const struct sigaction report = { .sa_handler = report_damaged_file,
					  .sa_flags = SA_ONSTACK };
	stack_t old_stack;
	int ret;

	sigaltstack(&(stack_t){ .ss_sp = spare_stack, .ss_size = sizeof(spare_stack) }, &old_stack);
	sigaction(SIGABRT, &report, NULL);
	sigaction(SIGSEGV, &report, NULL);
	ret = tack_topo_load(topo, xml, error);
	sigaltstack(&old_stack, NULL);
	signal(SIGABRT, SIG_DFL);
	signal(SIGSEGV, SIG_DFL);
	return ret;
}

static struct tack_topo_xml
tidy(char *text, size_t length)
{
	/* Editors add these, and XML allows no space before its declaration. */
	size_t skip = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;

	length = unify_line_ends(text, length);
	skip += strspn(text + skip, " \t\n");
	return (struct tack_topo_xml){ text + skip, length - skip };
}

int
load_xml(struct tack_topo **topo, const char *path, struct tack_topo_error *error)
{
	char *text = NULL;
	int length = read_text(path, &text, error), ret = length;

	if (length >= 0 && text != NULL) {
		struct tack_topo_xml xml = tidy(text, length);

		ret = load_guarded(topo, &xml, error);
		if (ret == -EBADMSG)
			topo_explain(error, "%.140s is not an hwloc XML topology: %s", path,
				     explain_refusal(text, length));
	}
	free(text);
	return ret;
}
