/* Chooses the transfers of one round in one direction, such that the man pages fix their result. */
#include "batch.h"

#define LEVELS (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define ATOMIC_SIZE 4096

static uint64_t dice;

void seed_dice(uint64_t seed)
{
	dice = seed * 0xd1342543de82ef95;
}

/* SplitMix64. */
size_t below(size_t bound)
{
	uint64_t z = dice += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return (z ^ z >> 31) % bound;
}

bool chance(unsigned percent)
{
	return below(100) < percent;
}

size_t pick_size(void)
{
	size_t roll = below(1000), edge;

	if (roll < 400)
		return ONE_OF(0, 1, 2, 8, 8, 8, 24, 100);
	if (roll < 520)
		edge = INJECT_SIZE;
	else if (roll < 820)
		edge = ONE_OF(KIB, 4 * KIB, 8 * KIB, 9000, 16 * KIB, 32 * KIB, 64 * KIB);
	else if (roll < 970)
		edge = ONE_OF(128 * KIB, 256 * KIB, 256 * KIB, 512 * KIB);
	else
		edge = roll < 995 ? MIB : ONE_OF(2 * MIB, 4 * MIB, 6 * MIB);
	/* Some thresholds count the header too. */
	if (chance(15))
		edge -= 8 * (1 + below(8));
	return chance(5) ? below(edge) : edge - 1 + below(3);
}

static enum verb pick_verb(const struct program *program, const struct shape *shape, bool inject)
{
	enum verb verb = ONE_OF(SEND, SEND, SEND, TSEND, TSEND, TSEND, WRITE, WRITE, WRITE, READ, READ);

	if (program->extended && chance(25))
		verb = ONE_OF(ADD, ADD, FETCH, SWAP);
	if ((shape->unanswered || inject) && verb > WRITE)
		verb = WRITE;
	if (shape->only_messages && verb > TSEND)
		verb = ONE_OF(SEND, TSEND);
	if (shape->only_tagged && verb == SEND)
		verb = TSEND;
	return verb == TSEND && !has_tags(program) ? SEND : verb;
}

/* If a message is dropped, the next untagged one takes its receive. So only one may be in doubt. */
static void keep_matching_certain(const struct program *program, struct op *op)
{
	for (const struct op *other = &program->ops[op->first]; other < op; other++) {
		if (op->verb == SEND && other->verb == SEND && other->unsettled)
			op->verb = has_tags(program) ? TSEND : WRITE;
	}
}

/* Whether order, or a fence, settles what `op` finds and leaves in a buffer that `prior` uses. */
static bool may_follow(const struct program *program, const struct shape *shape,
		       const struct op *prior, const struct op *op)
{
	if (prior->take != RECEIVE)
		return false;
	if (is_message(prior) && !prior->early)
		return is_message(op) && is_roomy(program) && !shape->reversed;
	if (fetches(prior) && stores(op))
		return op->flags & FI_FENCE ||
		       (program->extended && prior->len < ORDERED_READ && op->len < ORDERED_READ);
	return true;
}

static void share_buffer(struct program *program, const struct shape *shape, struct op *op)
{
	int index = op - program->ops, back = chance(70) ? 0 : below(index - op->first);
	struct op *base = &program->ops[program->ops[index - 1 - back].slot];

	/* Fewer bytes could look like those of another transfer by chance. */
	if (op->unsettled || op->take != RECEIVE || op->len < 8)
		return;
	for (const struct op *prior = base; prior < op; prior++) {
		if (prior->slot == base->slot && !may_follow(program, shape, prior, op))
			return;
	}
	op->slot = base->slot;
	op->shared = base->shared = true;
	if (op->len < base->len)
		op->target = ONE_OF(0, base->len - op->len, (base->len - op->len) / 2);
}

static void pick_call(const struct program *program, const struct shape *shape, struct op *op,
		      bool needs_entry, bool inject)
{
	const struct script *script = &program->scripts[op->from];
	bool may_copy = !fetches(op) && op->len <= INJECT_SIZE && !shape->stream;

	op->form = ONE_OF(BY_MSG, BY_MSG, BY_PLAIN, BY_VECTOR);
	if (inject || (may_copy && !needs_entry && chance(30)))
		op->form = BY_INJECT;
	else if (is_atomic(op) || (needs_entry && !(script->op_flags & FI_COMPLETION)) ||
		 (shape->unanswered && script->op_flags & LEVELS))
		op->form = BY_MSG;

	if (op->form == BY_MSG) {
		if (needs_entry || chance(45))
			op->flags |= FI_COMPLETION;
		if (may_copy && chance(20))
			op->flags |= FI_INJECT;
		if (!fetches(op) && chance(35))
			op->flags |= shape->unanswered ? FI_INJECT_COMPLETE :
				ONE_OF(FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
				       FI_DELIVERY_COMPLETE);
		if (program->extended && !shape->unanswered && !shape->unfenced) {
			if (is_message(op) && chance(10))
				op->flags = (op->flags & ~LEVELS) | FI_MATCH_COMPLETE;
			if (chance(20))
				op->flags |= FI_FENCE;
		}
	} else if (op->form != BY_INJECT) {
		op->flags = script->op_flags;
	}
	if (op->verb <= WRITE && op->form != BY_VECTOR && chance(20))
		op->flags |= FI_REMOTE_CQ_DATA;
	op->entry = op->form != BY_INJECT && (!script->tx_selective || op->flags & FI_COMPLETION);
	op->pieces = op->rx_pieces = 1;
	if ((op->form == BY_MSG || op->form == BY_VECTOR) && !is_atomic(op) && chance(50))
		op->pieces += below(MAX_PIECES);
	if (op->form == BY_MSG && !is_atomic(op) && !is_message(op) && chance(30))
		op->rx_pieces += below(MAX_PIECES);
}

static void pick_receive(const struct program *program, const struct shape *shape, struct op *op, bool multi)
{
	const struct script *script = &program->scripts[!op->from];
	bool in_order = !shape->reversed && !shape->unsettled;

	op->rx_form = ONE_OF(BY_MSG, BY_PLAIN, BY_VECTOR);
	if (op->verb == SEND && multi)
		op->take = MULTI;
	else if (op->verb == TSEND && !op->early && in_order && chance(35))
		op->take = ONE_OF(PEEK, CLAIM, CLAIM, script->counters ? CLAIM : DISCARD);
	op->rx_entry = !script->rx_selective || op->take != RECEIVE || op->flags & FI_REMOTE_CQ_DATA ||
		       shape->reversed || op->unsettled || chance(40);
	if (op->take != RECEIVE || (script->rx_selective && op->rx_entry))
		op->rx_form = BY_MSG;
	if (op->take == RECEIVE && op->rx_form != BY_PLAIN && chance(50))
		op->rx_pieces += below(MAX_PIECES);
	op->room = op->len + (op->take == MULTI ? 0 : ONE_OF(0, 0, 1, 300));
	op->directed = program->type == FI_EP_RDM && op->verb == TSEND && chance(40);
	if (op->verb != TSEND)
		return;
	op->tag = (uint64_t)(op - program->ops) << 44 | 0x5a;
	if (in_order && op->take == RECEIVE) {
		op->ignore = ONE_OF(0, 0, 0xff, ~0ull << 44, ~0ull);
		if (chance(25))
			op->tag = 0x5a;
	}
}

/* The first message stands for the whole buffer, which only the last one brings under the minimum. */
static void join_multi(struct program *program, int first, int end)
{
	struct op *head = NULL, *last = NULL;
	size_t room = MIN_MULTI_RECV - 1;

	for (struct op *op = &program->ops[first]; op < &program->ops[end]; op++) {
		if (op->take != MULTI)
			continue;
		head = head ?: op;
		last = op;
		op->slot = head->slot;
		op->early = head->early;
		op->room = 0;
		room += op->len;
	}
	if (!head)
		return;
	head->room = room + !last->len;
	last->len += !last->len;
}

static void lay_out(struct program *program, int first, int end)
{
	for (int i = first; i < end; i++) {
		struct op *op = &program->ops[i];
		struct script *from = &program->scripts[op->from], *to = &program->scripts[!op->from];
		size_t start = to->region_size;

		op->local = from->local_size;
		from->local_size += (op->verb == SWAP ? 2 : 1) * op->len + MAX_PIECES * GAP;
		op->watched = !is_message(op) && stores(op) && !op->shared && !op->unsettled &&
			      op->len && op->len <= INJECT_SIZE;
		if (op->slot != i)
			continue;
		for (struct op *user = op; user < &program->ops[end]; user++) {
			if (user->slot != i)
				continue;
			user->target += start;
			if (to->region_size < user->target + user->room + GAP)
				to->region_size = user->target + user->room + GAP;
		}
	}
}

/* Under selective completion, the C provider writes no entries for a multi-receive buffer. */
static bool may_multi(const struct program *program, const struct shape *shape)
{
	return has_tags(program) && !shape->unsettled && !shape->reversed &&
	       (program->extended || !program->scripts[!shape->from].rx_selective);
}

int add_batch(struct program *program, const struct shape *shape)
{
	int first = program->op_count, end = program->op_count += shape->count;
	int last_settled = end - 1 - (shape->unsettled ?: shape->last_is_inject);
	bool multi = may_multi(program, shape) && chance(15);
	size_t left = shape->total ?: SIZE_MAX;
	struct op *last_read = NULL;

	for (int i = first; i < end; i++) {
		struct op *op = &program->ops[i];
		bool inject = i == end - 1 && shape->last_is_inject, blocks = i == end - 2 && shape->blocker;
		bool needs_entry = shape->stream || (i == last_settled && shape->last_has_entry);

		*op = (struct op){ .from = shape->from, .first = first, .end = end, .slot = i,
				   .early = i - first < shape->early,
				   .unsettled = i >= end - shape->unsettled };
		op->verb = pick_verb(program, shape, inject);
		if (blocks && chance(60))
			op->verb = WRITE;
		if (op->unsettled && !shape->stream)
			keep_matching_certain(program, op);
		op->len = shape->each ?: pick_size();
		if (op->verb == WRITE && !shape->each && chance(25))
			op->len = 8;
		if (blocks)
			op->len = shape->blocker;
		if (op->len > left || (inject && op->len > INJECT_SIZE))
			op->len = below(INJECT_SIZE + 1);
		if (is_atomic(op))
			op->len = op->len > ATOMIC_SIZE ? 8 : op->len ?: 1;
		left -= op->len < left ? op->len : left;
		op->room = op->len;
		pick_call(program, shape, op, needs_entry, inject);
		if (is_message(op))
			pick_receive(program, shape, op, multi);
		else
			op->rx_entry = op->flags & FI_REMOTE_CQ_DATA;
		if (i > first && chance(op->verb == READ ? 75 : 35))
			share_buffer(program, shape, op);
		if (fetches(op))
			last_read = op;
	}
	/* Only a later read tells that one without an entry has ended. */
	if (last_read && !last_read->entry) {
		last_read->form = BY_MSG;
		last_read->flags = (last_read->flags & FI_FENCE) | FI_COMPLETION;
		last_read->entry = true;
	}
	join_multi(program, first, end);
	lay_out(program, first, end);
	return first;
}
