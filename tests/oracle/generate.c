/* Turns a seed into a program: its endpoints, a few rounds of transfers, and how it ends. */
#include "batch.h"

#define LITTLE (16 * KIB) /* what a sender may complete while its target makes no call */
#define SOCKET_ROOM (MIB + 64 * KIB) /* what a new loopback socket takes without a wait */

static struct program *program;
static int round_base;

static struct step *add(int side, enum action action, int arg)
{
	struct script *script = &program->scripts[side];

	script->steps[script->step_count] = (struct step){ .action = action, .arg = arg };
	return &script->steps[script->step_count++];
}

static struct step *at_phase(int side, enum action action, enum phase phase)
{
	return add(side, action, round_base + phase);
}

static struct shape pick_shape(int from)
{
	struct shape shape = { .from = from, .count = 1 + below(6) };

	if (chance(4)) {
		shape.count = ONE_OF(20, 63, 64, 65, 66, 200);
		shape.total = ONE_OF(8 * KIB, 300 * KIB, 2 * MIB);
	}
	shape.early = chance(55) ? shape.count : chance(60) ? 0 : (int)below(shape.count);
	return shape;
}

static void post_receives(int first, bool early, bool reversed, bool one_by_one)
{
	const struct op *ops = program->ops;
	int to = !ops[first].from, end = ops[first].end;

	for (int i = first; i < end; i++) {
		if (is_message(&ops[i]) && ops[i].early == early && !(reversed && ops[i].verb == TSEND) &&
		    (ops[i].take != MULTI || ops[i].slot == i))
			add(to, POST_RECEIVE, i);
	}
	for (int i = end - 1; reversed && i >= first; i--) {
		if (ops[i].verb != TSEND || ops[i].early != early)
			continue;
		add(to, POST_RECEIVE, i);
		if (one_by_one)
			add(to, WAIT_ARRIVAL, i);
	}
}

/* `waits` is the chance that the initiator waits for an entry before its next transfer. */
static void post_transfers(int first, int end, unsigned waits)
{
	for (int i = first; i < end; i++) {
		struct op *op = &program->ops[i];

		add(op->from, POST, i);
		if (op->entry && chance(waits))
			add(op->from, WAIT_ENTRY, i);
		else if (op->form == BY_MSG && i + 1 < end && chance(10))
			op->flags |= FI_MORE;
	}
}

static void wait_entries(int first, int end)
{
	for (int i = first; i < end; i++) {
		if (program->ops[i].entry)
			add(program->ops[i].from, WAIT_ENTRY, i);
	}
}

static void wait_arrivals(int first)
{
	for (int i = first; i < program->ops[first].end; i++) {
		if (stores(&program->ops[i]))
			add(!program->ops[i].from, WAIT_ARRIVAL, i);
	}
}

static void wait_counters(int side)
{
	if (program->scripts[side].counters)
		add(side, WAIT_COUNTERS, program->op_count);
}

static void end_round(int first)
{
	for (int side = 0; side < 2; side++) {
		wait_counters(side);
		at_phase(side, ANNOUNCE, DONE);
		at_phase(side, AWAIT, DONE);
	}
	for (int i = first; i < program->op_count; i = program->ops[i].end)
		add(!program->ops[i].from, AUDIT, i);
	round_base += PHASES;
}

static int open_round(const struct shape *shape)
{
	int first = add_batch(program, shape);

	post_receives(first, true, false, false);
	at_phase(!shape->from, ANNOUNCE, READY);
	at_phase(shape->from, AWAIT, READY);
	return first;
}

/* The target may compute for a while, and may post its receives after the messages have come. */
static void one_way_round(int from)
{
	struct shape shape = pick_shape(from);
	bool one_by_one = has_tags(program) && is_roomy(program) && shape.count < 64 && chance(10);
	int first;

	shape.reversed = one_by_one || chance(15);
	shape.only_tagged = shape.unfenced = one_by_one;
	first = open_round(&shape);
	post_transfers(first, program->op_count, one_by_one ? 0 : ONE_OF(0, 0, 30, 100));
	at_phase(from, ANNOUNCE, POSTED);
	if (chance(50))
		wait_counters(from);
	wait_entries(first, program->op_count);
	at_phase(from, ANNOUNCE, COMPLETED);

	if (chance(35))
		at_phase(!from, NAP, ONE_OF(POSTED, COMPLETED));
	if (shape.early < shape.count && chance(70))
		at_phase(!from, DAWDLE, ONE_OF(COMPLETED, COMPLETED, RECEIVED));
	post_receives(first, false, shape.reversed, one_by_one);
	if (chance(50))
		wait_counters(!from);
	wait_arrivals(first);
	end_round(first);
}

/* Neither side waits for an entry while the other may still need a receive from it. */
static void two_way_round(void)
{
	struct shape shapes[2];
	int first[2];
	bool all_early = true;

	for (int side = 0; side < 2; side++) {
		shapes[side] = pick_shape(side);
		shapes[side].reversed = chance(15);
		all_early &= shapes[side].early == shapes[side].count;
		first[side] = add_batch(program, &shapes[side]);
		post_receives(first[side], true, false, false);
	}
	for (int side = 0; side < 2; side++) {
		int end = first[side] + shapes[side].count;

		at_phase(side, ANNOUNCE, READY);
		at_phase(side, AWAIT, READY);
		post_transfers(first[side], end, all_early ? ONE_OF(0, 30, 100) : 0);
		at_phase(side, ANNOUNCE, POSTED);
		if (chance(50))
			at_phase(side, chance(50) ? NAP : DAWDLE, POSTED);
		post_receives(first[!side], false, shapes[!side].reversed, false);
		wait_entries(first[side], end);
		wait_arrivals(first[!side]);
	}
	end_round(first[0]);
}

/* The initiator makes no call from its last entry, or its last inject, until all has arrived. */
static void absent_initiator_round(int from)
{
	struct shape shape = pick_shape(from);
	int first;

	shape.last_is_inject = shape.unfenced = chance(40);
	shape.last_has_entry = !shape.last_is_inject;
	if (shape.last_is_inject)
		shape.total = SOCKET_ROOM;
	/* A message that finds neither a receive nor room may stay with its sender. */
	if (!is_roomy(program))
		shape.early = shape.count;
	first = open_round(&shape);
	post_transfers(first, program->op_count, 0);
	if (shape.last_has_entry)
		add(from, WAIT_ENTRY, program->op_count - 1);
	at_phase(from, ANNOUNCE, POSTED);
	at_phase(from, REST, RECEIVED)->excuse = shape.last_is_inject ? INJECTED_LAST : SAW_LAST_ENTRY;
	wait_entries(first, program->op_count);

	if (chance(60))
		at_phase(!from, chance(50) ? NAP : DAWDLE, POSTED);
	post_receives(first, false, false, false);
	wait_arrivals(first);
	at_phase(!from, ANNOUNCE, RECEIVED);
	end_round(first);
}

/* The target makes no call until the initiator has all its entries. */
static void absent_target_round(int from, enum excuse excuse)
{
	struct shape shape = pick_shape(from);
	int first;

	if (excuse == HAS_THREAD) {
		shape.early = shape.count;
	} else {
		shape.unanswered = true;
		shape.total = LITTLE;
	}
	first = open_round(&shape);
	post_transfers(first, program->op_count, ONE_OF(0, 100));
	wait_entries(first, program->op_count);
	at_phase(from, ANNOUNCE, COMPLETED);

	at_phase(!from, REST, COMPLETED)->excuse = excuse;
	post_receives(first, false, false, false);
	wait_arrivals(first);
	end_round(first);
}

static bool is_connected(void)
{
	for (int i = 0; i < program->op_count; i++) {
		if (program->ops[i].rx_entry || fetches(&program->ops[i]))
			return true;
	}
	return program->type == FI_EP_MSG;
}

static void add_round(int from)
{
	size_t roll = below(100);

	if (program->extended && program->auto_progress && chance(50))
		absent_target_round(from, HAS_THREAD);
	else if (roll < 10 && is_roomy(program) && is_connected())
		absent_target_round(from, LITTLE_IS_SENT);
	else if (roll < 55)
		one_way_round(from);
	else if (roll < 78)
		two_way_round();
	else
		absent_initiator_round(from);
}

/* Many messages of one size, each sent after the entry of the last. */
static struct shape pick_stream(int from)
{
	struct shape shape = { .from = from, .stream = true, .only_messages = true, .unanswered = true };
	size_t count;

	shape.each = ONE_OF(4 * KIB, 16 * KIB, 16 * KIB, 32 * KIB, 64 * KIB);
	count = ONE_OF(512 * KIB, 2 * MIB, 4 * MIB, 4 * MIB) / shape.each;
	shape.count = shape.early = count < 250 ? count : 250;
	return shape;
}

/* Flow control behaves differently on a connection that has been busy. */
static void stream_round(int from)
{
	struct shape shape = pick_stream(from);
	int first = open_round(&shape);

	post_transfers(first, program->op_count, 100);
	wait_arrivals(first);
	end_round(first);
}

/* Messages for a process that is about to leave, or has left. */
static void chatter(int from)
{
	struct shape shape = { .from = from, .count = 1, .unsettled = 1, .early = 1, .stream = true,
			       .only_messages = true, .unanswered = true, .total = 64 * KIB };

	add(from, POST, add_batch(program, &shape));
}

/* One side sends and leaves. What had completed there must still reach the other. */
static void parting_round(int from)
{
	struct shape shape = chance(25) ? pick_stream(from) : pick_shape(from);
	bool short_linger = program->settings == SHORT_LINGER;
	bool chatty = program->extended && !short_linger && chance(60), chats_first = chance(50);
	int first, settled;

	if (shape.stream) {
		if (chance(70))
			stream_round(from);
		shape.unsettled = shape.count;
		shape.early *= chance(80);
	} else {
		shape.unsettled = chance(50) ? 0 : 1 + below(shape.count < 6 ? shape.count : 6);
		/* An entry settles all before it. Injects need none, given the time to leave. */
		shape.last_has_entry = true;
		shape.last_is_inject = !shape.unsettled && !short_linger && chance(30);
		shape.unanswered = chance(60);
	}
	/* More than the socket takes, so that the process leaves in the middle of it. */
	if (!shape.stream && !shape.total && chance(20)) {
		shape.count += shape.count == 1;
		shape.unsettled = 2;
		shape.blocker = ONE_OF(4 * MIB, 6 * MIB);
		shape.last_is_inject = chance(80);
		if (!program->auto_progress && chance(40))
			program->scripts[from].exit_path = EXIT_UNMAPPED;
	}
	first = open_round(&shape);
	settled = first + shape.count - shape.unsettled;
	post_transfers(first, settled, ONE_OF(0, 0, 100));
	wait_entries(first, settled);
	for (int i = settled; i < first + shape.count; i++) {
		add(from, POST, i);
		if (shape.stream)
			add(from, TRY_ENTRY, i);
	}

	program->scripts[from].must_linger = chatty;
	if (chatty && chats_first)
		chatter(!from);
	if (chance(shape.stream || shape.blocker ? 90 : 60))
		add(!from, NAP, GONE);
	if (chatty && !chats_first)
		chatter(!from);
	if (shape.early < shape.count && chance(40))
		add(!from, DAWDLE, GONE);
	post_receives(first, false, false, false);
	add(!from, AWAIT, GONE);
	add(!from, COLLECT, first);
	if (program->type == FI_EP_MSG)
		add(!from, WAIT_SHUTDOWN, 0);
}

/* The target leaves while transfers are under way. Each must still end, in success or in error. */
static void deserted_round(int from)
{
	struct shape shape = pick_shape(from);
	int first;

	shape.unsettled = shape.count;
	if (shape.count > 1 && !shape.total && chance(30))
		shape.blocker = ONE_OF(MIB, 4 * MIB);
	first = open_round(&shape);
	post_transfers(first, program->op_count, 0);
	at_phase(from, ANNOUNCE, POSTED);
	if (chance(50))
		add(from, NAP, GONE);
	wait_entries(first, program->op_count);
	if (program->type == FI_EP_MSG)
		add(from, WAIT_SHUTDOWN, 0);
	add(from, AWAIT, GONE);

	if (chance(50))
		at_phase(!from, NAP, POSTED);
	at_phase(!from, AWAIT, POSTED);
	if (chance(50))
		at_phase(!from, DAWDLE, COMPLETED);
	program->deserted = true;
}

static void pick_endpoint(struct script *script)
{
	script->waiting = ONE_OF(POLLING, POLLING, POLLING, POLLING, SREAD, WAIT_FD);
	script->exit_path = ONE_OF(CLOSE, CLOSE, program->type == FI_EP_MSG ? SHUTDOWN : CLOSE, EXIT,
				   program->auto_progress ? EXIT : EXIT_UNMAPPED);
	script->one_cq = chance(40);
	script->tx_selective = chance(40);
	script->rx_selective = chance(15);
	script->op_flags = chance(50) ? FI_COMPLETION : 0;
	if (chance(15))
		script->op_flags |= ONE_OF(FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE);
	/* The C provider does not count remote accesses. */
	script->counters = !chance(30) ? 0 : program->extended ? COUNTERS : REMOTE_WRITES;
	script->local_size = script->region_size = GAP;
	script->step_count = 0;
	script->must_linger = false;
}

void generate(struct program *out, uint64_t seed)
{
	bool parting;
	int from;

	seed_dice(seed);
	program = out;
	program->seed = seed;
	program->op_count = round_base = 0;
	program->deserted = false;
	program->type = chance(65) ? FI_EP_RDM : FI_EP_MSG;
	program->settings = chance(70) ? DEFAULTS :
		ONE_OF(BUDGET_64K, BUDGET_64K, BUDGET_1M, SAVED_16K, SHORT_LINGER, SHORT_LINGER);
	program->extended = chance(15);
	program->auto_progress = chance(15);
	program->asks_for_order = chance(70);
	program->threading = chance(70) ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	pick_endpoint(&program->scripts[0]);
	pick_endpoint(&program->scripts[1]);

	parting = program->settings == SHORT_LINGER || chance(30);
	from = below(2);
	for (int rounds = below(3) + !parting; rounds; rounds--) {
		add_round(from);
		from ^= chance(35);
	}
	if (parting)
		parting_round(from);
	else if (is_connected() && chance(15))
		deserted_round(from);
	add(0, LEAVE, 0);
	add(1, LEAVE, 0);
}
