/* Waiting without spinning, and counting the turns in which nothing happened. */
#include "side.h"

#include <poll.h>
#include <sched.h>

#define BATCH 4

/* Returns whether there was an entry other than that of a peek which found nothing. */
static bool read_entries(struct fid_cq *cq, int timeout_ms)
{
	struct fi_cq_tagged_entry entries[BATCH];
	struct fi_cq_err_entry error = { 0 };
	fi_addr_t sources[BATCH];
	size_t most = me.program->seed % 2 ? 1 : BATCH;
	ssize_t count = timeout_ms ? fi_cq_sreadfrom(cq, entries, most, sources, NULL, timeout_ms)
				   : fi_cq_readfrom(cq, entries, most, sources);

	if (count == -FI_EAVAIL) {
		if (fi_cq_readerr(cq, &error, 0) != 1 || error.err <= 0)
			FAULT("entry", "the CQ announced an error, and has none");
		judge_entry(&(struct fi_cq_tagged_entry){ .op_context = error.op_context }, 0, error.err);
		return error.err != FI_ENOMSG;
	}
	if (count < 0 && count != -FI_EAGAIN)
		FAULT("call", "reading the CQ gave %s", fi_strerror(-count));
	for (ssize_t i = 0; i < count; i++)
		judge_entry(&entries[i], sources[i], 0);
	judge_memory();
	return count > 0;
}

static void poll_descriptors(void)
{
	struct pollfd fds[2];
	struct fid *fids[2];
	int count = 2 - me.script->one_cq;

	for (int i = 0; i < count; i++) {
		fids[i] = &me.cqs[i]->fid;
		fds[i].events = POLLIN;
		OK(fi_control(fids[i], FI_GETWAIT, &fds[i].fd));
	}
	if (!fi_trywait(me.fabric, fids, count))
		poll(fds, count, 1);
}

void turn(bool calling)
{
	unsigned pulse = board->run.pulse, idle = idle_turns(me.seat);
	bool fruitful = false;

	/* Before the next call, which could make up for a completion that came too soon. */
	judge_memory();
	if (calling) {
		/* Now and then, a program with a wait object sleeps in it. */
		bool blocks = idle % 8 == 3 && me.ep;

		if (blocks && me.script->waiting == WAIT_FD)
			poll_descriptors();
		fruitful = read_entries(me.cqs[0], blocks && me.script->waiting == SREAD);
		if (me.cqs[1] && !fruitful)
			fruitful = read_entries(me.cqs[1], 0);
		if (me.eq && !fruitful)
			read_events();
	}
	if (fruitful) {
		beat();
		return;
	}
	me.seat->idle = idle + 1;
	me.seat->idle_since = pulse;
	if (calling && idle < 2)
		sched_yield();
	else if (calling)
		doze(me.seat, pulse, idle < 130 ? 30 * idle : 4000);
	else
		doze(me.seat, pulse, idle < 30 ? 1000 : 4000);
}
