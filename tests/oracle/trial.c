#include "trial.h"

#include <inttypes.h>
#include <unistd.h>

const char *const provider_names[PROVIDERS] = { "C", "ours", "release" };
bool verbose;
static _Atomic unsigned *count;

void trial_init(void)
{
	count = map_shared(sizeof *count);
}

bool trial(enum provider a, enum provider b, struct report *report)
{
	++*count;
	/* Taking a slow run for a hung one must never count against ours. */
	return launch(a, b, a == OURS || b == OURS, report);
}

unsigned trial_count(void)
{
	return *count;
}

void tell(const char *label, enum provider a, enum provider b, const struct report *report)
{
	char text[sizeof report->text + 200];
	int len = snprintf(text, sizeof text, "%s seed %" PRIu64 ", A %s, B %s: %s\n%s", label,
			   board->program.seed, provider_names[a], provider_names[b], report->fault.kind, report->text);

	/* One write, so that the reports of two workers do not mix. */
	if (write(STDOUT_FILENO, text, len) != len)
		die("write: %m");
}
