/* Prints a program for a reader. */
#include "program.h"

#include <inttypes.h>

const char *setting_of(enum settings settings)
{
	static const char *const texts[SETTINGS] = {
		[BUDGET_4K] = "FI_TCP_UNEXPECTED_BYTES=4096",
		[BUDGET_64K] = "FI_TCP_UNEXPECTED_BYTES=65536",
		[BUDGET_256K] = "FI_TCP_UNEXPECTED_BYTES=262144",
		[BUDGET_1M] = "FI_TCP_UNEXPECTED_BYTES=1048576",
		[BUDGET_4M] = "FI_TCP_UNEXPECTED_BYTES=4194304",
		[SAVED_16K] = "FI_TCP_MAX_SAVED_SIZE=16384",
		[SHORT_LINGER] = "FI_TCP_LINGER=30",
	};

	return texts[settings];
}

static void describe_flags(FILE *out, uint64_t flags)
{
#define FLAG(name) (void)(flags & name && fputs(" " #name, out))
	FLAG(FI_COMPLETION);
	FLAG(FI_INJECT);
	FLAG(FI_MORE);
	FLAG(FI_FENCE);
	FLAG(FI_REMOTE_CQ_DATA);
	FLAG(FI_INJECT_COMPLETE);
	FLAG(FI_TRANSMIT_COMPLETE);
	FLAG(FI_DELIVERY_COMPLETE);
	FLAG(FI_MATCH_COMPLETE);
}

static void describe_transfer(FILE *out, const struct op *op)
{
	static const char *const calls[][4] = {
		[SEND] = { "sendmsg", "send", "sendv", "inject" },
		[TSEND] = { "tsendmsg", "tsend", "tsendv", "tinject" },
		[WRITE] = { "writemsg", "write", "writev", "inject_write" },
		[READ] = { "readmsg", "read", "readv" },
		[ADD] = { "atomicmsg(FI_SUM)", [BY_INJECT] = "inject_atomic(FI_SUM)" },
		[FETCH] = { "fetch_atomicmsg(FI_ATOMIC_READ)" },
		[SWAP] = { "fetch_atomicmsg(FI_ATOMIC_WRITE)" },
	};

	fprintf(out, "fi_%s, %zu B", calls[op->verb][op->form], op->len);
	if (op->pieces > 1)
		fprintf(out, " in %d pieces", op->pieces);
	if (op->verb == TSEND)
		fprintf(out, ", tag %#" PRIx64, op->tag);
	if (!is_message(op))
		fprintf(out, " at %zu", op->target);
	if (!is_message(op) && op->rx_pieces > 1)
		fprintf(out, " in %d segments", op->rx_pieces);
	describe_flags(out, op->flags);
	fprintf(out, "%s%s", op->entry ? "" : ", no entry", op->watched ? ", polled by the target" : "");
}

static void describe_receive(FILE *out, const struct op *op)
{
	static const char *const takes[] = { "", " FI_MULTI_RECV", " after FI_PEEK", " FI_CLAIM", " FI_DISCARD" };
	static const char *const forms[] = { "msg", "", "v" };

	fprintf(out, "fi_%srecv%s%s, %zu B at %zu", op->verb == TSEND ? "t" : "", forms[op->rx_form],
		takes[op->take], op->room, op->target);
	if (op->rx_pieces > 1)
		fprintf(out, " in %d pieces", op->rx_pieces);
	if (op->ignore)
		fprintf(out, ", ignoring %#" PRIx64, op->ignore);
	fprintf(out, "%s%s", op->directed ? ", directed" : "", op->rx_entry ? "" : ", no entry");
}

static void describe_mark(FILE *out, int side, int mark)
{
	static const char *const phases[] = { "", "ready", "posted", "completed", "received", "done" };

	if (mark == GONE)
		fprintf(out, "%c is gone", "AB"[side]);
	else
		fprintf(out, "%c %s %d", "AB"[side], phases[mark % PHASES], mark / PHASES + 1);
}

void describe_step(FILE *out, const struct program *program, int side, int index)
{
	static const char *const texts[] = {
		[POST] = "#%d: ",
		[POST_RECEIVE] = "for #%d: ",
		[WAIT_ENTRY] = "wait for the entry of #%d",
		[TRY_ENTRY] = "wait for the entry of #%d, but leave if it is stuck",
		[WAIT_ARRIVAL] = "wait until #%d has arrived",
		[WAIT_COUNTERS] = "wait until the counters cover all before #%d",
		[ANNOUNCE] = "announce: ",
		[AWAIT] = "keep calling until: ",
		[DAWDLE] = "keep calling until the other is stuck, or: ",
		[REST] = "make no call until: ",
		[NAP] = "make no call until the other is stuck, or: ",
		[AUDIT] = "check the region, from #%d on",
		[COLLECT] = "wait for all that the other had completed, from #%d on",
		[WAIT_SHUTDOWN] = "wait for FI_SHUTDOWN",
		[LEAVE] = "",
	};
	static const char *const exits[] = { "close everything", "fi_shutdown, and close everything",
					     "exit", "unmap the buffers, and exit" };
	const struct step *step = &program->scripts[side].steps[index];

	fprintf(out, texts[step->action], step->arg);
	if (step->action == POST)
		describe_transfer(out, &program->ops[step->arg]);
	else if (step->action == POST_RECEIVE)
		describe_receive(out, &program->ops[step->arg]);
	else if (step->action >= ANNOUNCE && step->action <= NAP)
		describe_mark(out, step->action == ANNOUNCE ? side : !side, step->arg);
	else if (step->action == LEAVE)
		fputs(exits[program->scripts[side].exit_path], out);
}

void describe(FILE *out, const struct program *program)
{
	static const char *const waits[] = { "fi_cq_read", "fi_cq_sread", "fi_trywait and poll" };

	fprintf(out, "seed %" PRIu64 ": %s, %s, %s progress, %s%s\n", program->seed,
		program->type == FI_EP_RDM ? "RDM" : "MSG (A listens)",
		setting_of(program->settings) ?: "default settings",
		program->auto_progress ? "automatic" : "manual",
		program->threading == FI_THREAD_SAFE ? "FI_THREAD_SAFE" : "FI_THREAD_DOMAIN",
		program->extended ? ", beyond the C provider" : "");
	for (int side = 0; side < 2; side++) {
		const struct script *script = &program->scripts[side];

		fprintf(out, "%c: %s, %s, %d counters%s%s, op_flags", "AB"[side],
			script->one_cq ? "one CQ" : "two CQs", waits[script->waiting], script->counters,
			script->tx_selective ? ", selective transmits" : "",
			script->rx_selective ? ", selective receives" : "");
		describe_flags(out, script->op_flags);
		fputs(script->op_flags ? "\n" : " 0\n", out);
		for (int i = 0; i < script->step_count; i++) {
			fprintf(out, "%5d  ", i);
			describe_step(out, program, side, i);
			fputc('\n', out);
		}
	}
}
