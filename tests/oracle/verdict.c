#include "verdict.h"
#include "trial.h"

#include <inttypes.h>

/* How often another provider must get a program right against itself for a fault to be ours. */
#define CONFIRMATIONS 20
/* The runs in which to look for one kind of fault. Overtaken bytes may be in sight for only microseconds. */
#define SEARCHES 200

static bool is_loss(const char *kind)
{
	return !strncmp(kind, "lost-", 5);
}

/* A send that is overtaken and then lost shows as whichever the receiver notices first. */
static bool is_alike(const char *kind, const char *other)
{
	return !strcmp(kind, other) || (is_loss(kind) && !strcmp(other, "order-sas"));
}

/* Whether the provider fails against itself within `runs` runs: with a fault like `like`, or any if that is NULL. */
static bool fails_alone(enum provider provider, unsigned runs, const struct fault *like, struct report *report)
{
	while (runs--) {
		if (!trial(provider, provider, report) && (!like || is_alike(like->kind, report->fault.kind)))
			return true;
	}
	return false;
}

/* Whether the provider gets the current program right against itself every time. */
static bool is_reliable(enum provider provider)
{
	static struct { uint64_t seed; bool known, reliable; } verdicts[PROVIDERS];
	struct report report;
	bool reliable;

	if (verdicts[provider].known && verdicts[provider].seed == board->program.seed)
		return verdicts[provider].reliable;
	reliable = !fails_alone(provider, CONFIRMATIONS, NULL, &report);
	if (!reliable && verbose)
		tell("note", provider, provider, &report);
	verdicts[provider].seed = board->program.seed;
	verdicts[provider].known = true;
	return verdicts[provider].reliable = reliable;
}

/* Whether the provider has the same kind of fault against itself, in this variant of the current program. */
static bool shows(enum provider provider, enum settings settings, bool warm_up, const struct fault *fault)
{
	struct program *program = &board->program;
	const char *name = provider_names[provider];
	enum settings own = program->settings;
	struct report report;
	bool same;

	program->settings = settings;
	program->warm_up = warm_up;
	same = fails_alone(provider, SEARCHES, fault, &report);
	program->settings = own;
	program->warm_up = false;
	if (same)
		printf("likewise seed %" PRIu64 ", A %s, B %s, %s%s: %s\n", program->seed, name, name,
		       setting_of(settings) ?: "default settings", warm_up ? ", after a warm-up" : "", report.fault.kind);
	fflush(stdout);
	return same;
}

/* The release's faults begin where its credit ends, and ours grants other amounts. A warm-up earns it as much
 * from itself. A program for a small budget counts on no room at all, so it is as legal under any other. */
static bool shows_without_ours(enum provider a, enum provider b, const struct fault *fault)
{
	enum provider other = a == OURS ? b : a;
	enum settings own = board->program.settings;

	if (shows(other, own, false, fault))
		return true;
	if (other != RELEASE)
		return false;
	if (shows(RELEASE, own, true, fault))
		return true;
	for (enum settings budget = BUDGET_4M; budget >= BUDGET_4K && has_small_budget(&board->program); budget--) {
		if (budget != own && shows(RELEASE, budget, false, fault))
			return true;
	}
	return false;
}

/* The release asks for an ack of these, and its socket is gone when that comes. */
static bool leaves_before_an_ack(int side)
{
	const struct program *program = &board->program;
	const struct script *script = &program->scripts[side];

	if (script->counters <= WRITES || !(script->op_flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)))
		return false;
	for (int i = program->ops[program->op_count - 1].first; i < program->op_count; i++) {
		if (program->ops[i].from == side && program->ops[i].form == BY_INJECT && !is_message(&program->ops[i]))
			return true;
	}
	return false;
}

/* The C provider frees its buffer for a discarded message that is still arriving. Its peer may see the reset first. */
static bool c_writes_to_freed_discard(const struct report *report)
{
	return strstr(report->text, "heap-use-after-free") && strstr(report->text, " in xnet_srx_claim ");
}

/* Faults that the other provider's process causes. The peer only decides, by its credit and its speed, whether
 * they show. Both read a buffer that the program has reused, and the release also one that it has unmapped. */
static bool is_inherited(enum provider a, enum provider b, const struct report *report)
{
	const struct fault *fault = &report->fault;
	enum provider blamed = fault->side ? b : a;

	if (c_writes_to_freed_discard(report))
		return true;
	if (!strcmp(fault->kind, "reused-buffer"))
		return blamed != OURS;
	/* The C provider does that to a receive whose rendezvous is cut off. */
	if (!strcmp(fault->kind, "ended-twice"))
		return blamed == C && board->program.settings == SAVED_16K;
	if (!strcmp(fault->kind, "crash-at-exit"))
		return blamed == RELEASE && board->program.scripts[fault->side].exit_path == EXIT_UNMAPPED;
	return is_loss(fault->kind) && (fault->side ? a : b) == RELEASE && leaves_before_an_ack(!fault->side);
}

enum verdict verdict_on(enum provider a, enum provider b, const struct report *report)
{
	bool with_release = a == RELEASE || b == RELEASE;

	/* Nothing that another provider does excuses a crash. */
	if (report->crashed && (report->fault.side ? b : a) == OURS)
		return FINDING;
	if ((with_release && !is_reliable(RELEASE)) || (!board->program.extended && !is_reliable(C)))
		return EXCUSED;
	if (a != b && (is_inherited(a, b, report) || shows_without_ours(a, b, &report->fault)))
		return INHERITED;
	return FINDING;
}
