/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* tack-dump: captures both directions of a running link, as pcapng. One thread. */

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tack_text.h>

#include "capture.h"
#include "pcapng.h"

#define EXIT_USAGE 2
#define BUFFER_SIZE (256 << 10)

static const char usage[] =
	"Usage: tack-dump [-c COUNT] [-w FILE] LINK [FILTER]\n"
	"Captures both directions of a running link as pcapng, until SIGINT or SIGTERM.\n"
	"\n"
	"  -c, --count COUNT  stop after so many frames\n"
	"  -w, --write FILE   write there; - is standard output, which is the default\n"
	"  -h, --help         print this text\n"
	"      --version      print the version\n"
	"\n"
	"LINK is a link's name or path. FILTER is as for tcpdump; see pcap-filter(7).\n"
	"You must be able to read the memory of the link's processes. For example:\n"
	"  tack-dump demo udp port 53 | tcpdump -n -r -\n";

static const struct option long_options[] = {
	{ "count", required_argument, NULL, 'c' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ "write", required_argument, NULL, 'w' },
	{ NULL, 0, NULL, 0 },
};

static struct capture capture = { .most = UINT64_MAX };

static void
stop(int number)
{
	(void)number;
	capture.stopping = 1;
}

static bool
read_link(const char *text)
{
	char error[TACK_SHM_LONG_PATH_SIZE];
	struct link_name name;
	int result;

	if (link_name_parse(&name, text, error, sizeof(error)) != 0) {
		fprintf(stderr, "tack-dump: %s\n", error);
		return false;
	}
	result = tack_shm_long_path(capture.ends.path, sizeof(capture.ends.path), name.name);
	if (result != 0)
		fprintf(stderr, "tack-dump: cannot use %s: %s\n", capture.ends.path,
			strerror(-result));
	return result == 0;
}

/* As tcpdump does, it takes the filter in one word or in several. */
static bool
read_filter(char **words)
{
	pcap_t *pcap = pcap_open_dead(DLT_EN10MB, PCAPNG_SNAP_LENGTH);
	char *text = NULL;
	size_t size;
	FILE *joined = open_memstream(&text, &size);
	bool good = false;

	for (; joined != NULL && *words != NULL; words++)
		fprintf(joined, "%s ", *words);
	if (joined == NULL || fclose(joined) != 0 || pcap == NULL)
		fprintf(stderr, "tack-dump: %s\n", strerror(ENOMEM));
	else if (pcap_compile(pcap, &capture.filter, text, 1, PCAP_NETMASK_UNKNOWN) != 0)
		fprintf(stderr, "tack-dump: bad filter: %s\n", pcap_geterr(pcap));
	else
		good = true;
	free(text);
	if (pcap != NULL)
		pcap_close(pcap);
	return good;
}

/* Only its owner may read a new file, as only some could read the packets. */
static FILE *
open_output(const char *path)
{
	int fd;

	if (strcmp(path, "-") == 0)
		return stdout;
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
	return fd < 0 ? NULL : fdopen(fd, "w");
}

static int
dump(const char *output)
{
	/* A second signal ends a write that is stuck. */
	const struct sigaction action = { .sa_handler = stop,
					  .sa_flags = (int)(SA_RESTART | SA_RESETHAND) };
	static char buffer[BUFFER_SIZE];

	if (!capture_open(&capture))
		return EXIT_FAILURE;
	capture.file = open_output(output);
	if (capture.file == NULL) {
		capture.write_error = errno;
	} else {
		setvbuf(capture.file, buffer, _IOFBF, sizeof(buffer));
		sigaction(SIGINT, &action, NULL);
		sigaction(SIGTERM, &action, NULL);
		signal(SIGPIPE, SIG_IGN);
		signal(SIGXFSZ, SIG_IGN);
		capture_run(&capture);
		fprintf(stderr,
			"tack-dump: %" PRIu64 " frames captured, %" PRIu64 " filtered out, %" PRIu64
			" missed\n",
			capture.written, capture.filtered, capture.missed);
	}
	/* The reader of a pipe may have all that it wants. */
	if (capture.write_error == 0 || capture.write_error == EPIPE)
		return EXIT_SUCCESS;
	fprintf(stderr, "tack-dump: cannot write %s: %s\n", output, strerror(capture.write_error));
	return EXIT_FAILURE;
}

static int
refuse(const char *text)
{
	fprintf(stderr, "tack-dump: %s\n", text);
	return EXIT_USAGE;
}

int
main(int argc, char **argv)
{
	const char *output = "-";

	for (int option; (option = getopt_long(argc, argv, "c:hw:", long_options, NULL)) != -1;) {
		if (option == 'c') {
			const int count = tack_text_number(optarg, INT_MAX);

			if (count <= 0)
				return refuse("the count must be a number from 1 to 2147483647");
			capture.most = count;
		} else if (option == 'w') {
			output = optarg;
		} else if (option == 'h' || option == 'V') {
			fputs(option == 'h' ? usage : "tack-dump " TACK_VERSION "\n", stdout);
			return EXIT_SUCCESS;
		} else {
			return EXIT_USAGE;
		}
	}
	if (optind == argc)
		return refuse("give a link; see --help");
	if (!read_link(argv[optind]) || !read_filter(argv + optind + 1))
		return EXIT_USAGE;
	if (strcmp(output, "-") == 0 && isatty(STDOUT_FILENO) == 1)
		return refuse(
			"pcapng is not for a terminal; give -w FILE, or pipe it to tcpdump -r -");
	return dump(output);
}
