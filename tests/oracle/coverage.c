#include "coverage.h"
#include "board.h"

#define MAX_FEATURES 128

static _Atomic unsigned *counts;
static const char *names[MAX_FEATURES];
static bool present[MAX_FEATURES];

/* Each use is one feature. */
#define NOTE(name, cond) note(__COUNTER__, name, cond)

static void note(int feature, const char *name, bool cond)
{
	names[feature] = name;
	present[feature] |= cond;
}

static bool near(const struct op *op, size_t edge)
{
	return op->len + 1 >= edge && op->len <= edge + 1;
}

static void note_transfer(const struct op *op)
{
	NOTE("send", op->verb == SEND);
	NOTE("tagged", op->verb == TSEND);
	NOTE("write", op->verb == WRITE);
	NOTE("read", op->verb == READ);
	NOTE("atomic", is_atomic(op));
	NOTE("inject", is_copied(op));
	NOTE("CQ data", op->flags & FI_REMOTE_CQ_DATA);
	NOTE("vector", op->pieces > 1);
	NOTE("remote segments", !is_message(op) && op->rx_pieces > 1);
	NOTE("fence", op->flags & FI_FENCE);
	NOTE("FI_MORE", op->flags & FI_MORE);
	NOTE("inject complete", op->flags & FI_INJECT_COMPLETE);
	NOTE("transmit complete", op->flags & FI_TRANSMIT_COMPLETE);
	NOTE("delivery complete", op->flags & FI_DELIVERY_COMPLETE);
	NOTE("match complete", op->flags & FI_MATCH_COMPLETE);
	NOTE("early receive", is_message(op) && op->early);
	NOTE("late receive", is_message(op) && !op->early);
	NOTE("silent receive", is_message(op) && !op->rx_entry);
	NOTE("wildcard", op->ignore);
	NOTE("multi-receive", op->take == MULTI);
	NOTE("peek", op->take == PEEK);
	NOTE("claim", op->take == CLAIM);
	NOTE("discard", op->take == DISCARD);
	NOTE("cut off", op->unsettled);
	NOTE("0 B", !op->len);
	NOTE("1 B", op->len == 1);
	NOTE("128 B", near(op, 128));
	NOTE("1 KiB", near(op, KIB));
	NOTE("4 KiB", near(op, 4 * KIB));
	NOTE("8 KiB", near(op, 8 * KIB));
	NOTE("9000 B", near(op, 9000));
	NOTE("16 KiB", near(op, 16 * KIB));
	NOTE("32 KiB", near(op, 32 * KIB));
	NOTE("64 KiB", near(op, 64 * KIB));
	NOTE("128 KiB", near(op, 128 * KIB));
	NOTE("256 KiB", near(op, 256 * KIB));
	NOTE("512 KiB", near(op, 512 * KIB));
	NOTE("1 MiB", near(op, MIB));
	NOTE("a few MiB", op->len > MIB + 1);
}

static void note_pair(const struct op *earlier, const struct op *later)
{
	bool same = earlier->slot == later->slot && earlier->shared;
	bool sent = is_message(earlier) && lands_at_once(earlier), written = earlier->verb == WRITE;

	NOTE("flag after send", sent && later->watched);
	NOTE("flag after write", written && later->watched);
	NOTE("send after write", written && is_message(later) && later->rx_entry);
	NOTE("one buffer: SAS", same && is_message(earlier) && is_message(later));
	NOTE("one buffer: WAS", same && sent && later->verb == WRITE);
	NOTE("one buffer: RAS", same && sent && later->verb == READ);
	NOTE("one buffer: SAW", same && written && is_message(later));
	NOTE("one buffer: WAW", same && written && later->verb == WRITE);
	NOTE("one buffer: RAW", same && written && later->verb == READ);
	NOTE("one buffer: WAR, SAR", same && fetches(earlier) && stores(later));
	NOTE("reuse on later entry", stores(earlier) && !earlier->entry && !is_copied(earlier) && later->entry);
}

static void note_step(const struct step *step, const struct script *other)
{
	bool parts = step->action == COLLECT;

	NOTE("rest after entry", step->excuse == SAW_LAST_ENTRY);
	NOTE("rest after inject", step->excuse == INJECTED_LAST);
	NOTE("target rests", step->excuse == LITTLE_IS_SENT);
	NOTE("thread works alone", step->excuse == HAS_THREAD);
	NOTE("nap", step->action == NAP);
	NOTE("counters", step->action == WAIT_COUNTERS);
	NOTE("stream, then leave", step->action == TRY_ENTRY);
	NOTE("sender closes", parts && other->exit_path == CLOSE);
	NOTE("sender shuts down", parts && other->exit_path == SHUTDOWN);
	NOTE("sender exits", parts && other->exit_path == EXIT);
	NOTE("sender unmaps, exits", parts && other->exit_path == EXIT_UNMAPPED);
}

static void note_program(const struct program *program)
{
	bool sends[2] = { false };

	for (int i = 0; i < program->op_count; i++) {
		const struct op *op = &program->ops[i];

		sends[op->from] = true;
		note_transfer(op);
		for (int earlier = op->first; earlier < i; earlier++)
			note_pair(&program->ops[earlier], op);
	}
	for (int side = 0; side < 2; side++) {
		const struct script *script = &program->scripts[side];

		for (int i = 0; i < script->step_count; i++)
			note_step(&script->steps[i], &program->scripts[!side]);
		NOTE("receiver sends too", script->must_linger);
		NOTE("fi_cq_sread", script->waiting == SREAD);
		NOTE("FI_WAIT_FD", script->waiting == WAIT_FD);
	}
	NOTE("target leaves", program->deserted);
	NOTE("RDM", program->type == FI_EP_RDM);
	NOTE("MSG", program->type == FI_EP_MSG);
	NOTE("both directions", sends[0] && sends[1]);
	NOTE("automatic progress", program->auto_progress);
	NOTE("small budget", has_small_budget(program));
	NOTE("small saved size", program->settings == SAVED_16K);
	NOTE("short linger", program->settings == SHORT_LINGER);
}

enum { FEATURES = __COUNTER__ };
_Static_assert(FEATURES <= MAX_FEATURES, "raise MAX_FEATURES");

void coverage_init(void)
{
	static const struct op blank;
	static struct program empty;

	counts = map_shared(FEATURES * sizeof *counts);
	/* Only to learn the names. */
	note_transfer(&blank);
	note_pair(&blank, &blank);
	note_step(&(struct step){ 0 }, empty.scripts);
	note_program(&empty);
}

void coverage_add(const struct program *program)
{
	memset(present, 0, sizeof present);
	note_program(program);
	for (int i = 0; i < FEATURES; i++)
		counts[i] += present[i];
}

int coverage_report(void)
{
	int missing = 0;

	for (int i = 0; i < FEATURES; i++) {
		printf("%6u %-21s%s", counts[i], names[i], i % 4 == 3 || i == FEATURES - 1 ? "\n" : "");
		missing += !counts[i];
	}
	return missing;
}
