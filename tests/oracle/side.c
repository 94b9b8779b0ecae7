/* Carries out the steps of one process. */
#include "side.h"

#include <sched.h>

#define STUCK_TURNS 12
#define LEAVING_TURNS 20

struct side me;

static void post(int index)
{
	const struct op *op = op_at(index);
	ssize_t result;

	if (stores(op))
		fill_source(index);
	UNTIL((result = post_transfer(index)) != -FI_EAGAIN || me.other->leaving);
	if (result && !me.other->leaving)
		FAULT("call", "posting #%d gave %s", index, fi_strerror(-result));
	me.ops[index].posted = !result;
	if (is_copied(op))
		reuse_source(index);
	/* With all before it settled, an inject must arrive although nothing reports its completion. */
	if (op->form == BY_INJECT && !op->unsettled && index == op->end - 1)
		board->run.completed[index] = true;
}

static void peek(int index)
{
	struct progress *progress = &me.ops[index];
	ssize_t result;

	while (!progress->peeked) {
		UNTIL((result = post_peek(index)) != -FI_EAGAIN);
		if (result || progress->error)
			FAULT("call", "peeking for #%d gave %s", index, fi_strerror(progress->error ?: -result));
		progress->peeking = true;
		UNTIL(!progress->peeking);
	}
}

static void receive(int index)
{
	ssize_t result;

	/* A claim is a match already. */
	board->run.receive_posted[index] = true;
	if (op_at(index)->take >= PEEK)
		peek(index);
	/* After the end of a connection, the C provider gives -FI_EAGAIN for ever. */
	UNTIL((result = post_receive(index)) != -FI_EAGAIN || me.shut_down);
	if (result && !me.other->leaving)
		FAULT("call", "posting the receive for #%d gave %s", index, fi_strerror(-result));
	if (result)
		me.ops[index].error = -result;
}

static bool has_arrived(int index)
{
	const struct op *op = op_at(index);

	if (op->take == MULTI)
		return me.ops[op->slot].released;
	return op->rx_entry ? me.ops[index].arrived : is_visible(index);
}

/* A close may wait for this process to read, but only up to the linger time. Where that is short,
 * this process outwaits it. */
static bool other_is_stuck(void)
{
	if (me.other->leaving)
		return me.program->settings != SHORT_LINGER && idle_turns(me.seat) >= LEAVING_TURNS;
	return idle_turns(me.other) >= STUCK_TURNS &&
	       board->program.scripts[!me.index].steps[me.other->step].action != TRY_ENTRY;
}

static void audit(int first)
{
	for (int i = first; i < op_at(first)->end; i++) {
		if (has_place(op_at(i)) && (!op_at(i)->unsettled || board->run.completed[i]))
			check_landed(i, i);
	}
	check_gaps(first);
}

static void collect(int first)
{
	for (int i = first; i < op_at(first)->end; i++) {
		const struct progress *progress = &me.ops[op_at(i)->take == MULTI ? op_at(i)->slot : i];

		if (!board->run.completed[i] || !stores(op_at(i)))
			continue;
		me.seat->awaited = i;
		UNTIL(has_arrived(i) || progress->error);
		if (!has_arrived(i))
			FAULT(loss_kind(!me.index), "#%d had completed, but its receive failed: %s", i,
			      fi_strerror(progress->error));
	}
	audit(first);
}

static void perform(const struct step *step)
{
	int arg = step->arg;

	switch (step->action) {
	case POST:
		post(arg);
		break;
	case POST_RECEIVE:
		receive(arg);
		break;
	case WAIT_ENTRY:
		UNTIL(me.ops[arg].has_entry || me.ops[arg].error);
		break;
	case TRY_ENTRY:
		UNTIL(me.ops[arg].has_entry || idle_turns(me.seat) >= STUCK_TURNS);
		if (!me.ops[arg].has_entry)
			leave();
		break;
	case WAIT_ARRIVAL:
		UNTIL(has_arrived(arg));
		break;
	case WAIT_COUNTERS:
		UNTIL(counters_cover(arg));
		break;
	case ANNOUNCE:
		me.seat->mark = arg;
		break;
	case AWAIT:
	case REST:
		while (me.other->mark < arg)
			turn(step->action == AWAIT);
		break;
	case DAWDLE:
	case NAP:
		while (me.other->mark < arg && !other_is_stuck())
			turn(step->action == DAWDLE);
		break;
	case AUDIT:
		audit(arg);
		break;
	case COLLECT:
		collect(arg);
		break;
	case WAIT_SHUTDOWN:
		UNTIL(me.shut_down);
		break;
	case LEAVE:
		leave();
	}
}

static void warm_up(void)
{
	static char out[2 * MIB], in[sizeof out];
	struct fi_context2 contexts[2];
	struct fi_msg send = { &(struct iovec){ out, sizeof out }, NULL, 1, me.peer, &contexts[0], 0 };
	struct fi_msg recv = { &(struct iovec){ in, sizeof in }, NULL, 1, FI_ADDR_UNSPEC, &contexts[1], 0 };
	struct fi_cq_tagged_entry entry;

	OK(fi_recvmsg(me.ep, &recv, FI_COMPLETION));
	OK(fi_sendmsg(me.ep, &send, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	for (int done = 0, i = 0; done < 2; i++, sched_yield())
		done += fi_cq_read(me.cqs[i % (2 - me.script->one_cq)], &entry, 1) == 1;
	for (int i = 0; i < me.script->counters; i++)
		OK(fi_cntr_set(me.counters[i], 0));
	me.seat->warm = true;
	beat();
	while (!me.other->warm)
		turn(false);
}

void play(int side)
{
	me.index = side;
	me.program = &board->program;
	me.script = &me.program->scripts[side];
	me.seat = &board->run.seats[side];
	me.other = &board->run.seats[!side];
	map_buffers();
	open_objects();
	if (me.program->warm_up)
		warm_up();
	for (int i = 0;; i++) {
		me.seat->step = i;
		beat();
		perform(&me.script->steps[i]);
	}
}
