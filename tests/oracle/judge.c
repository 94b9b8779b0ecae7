/* What fi_cq(3) and fi_endpoint(3) let a process conclude from an entry, a flag or a counter. */
#include "side.h"

#include <inttypes.h>

#define KINDS                                                                              \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |        \
	 FI_REMOTE_READ | FI_REMOTE_WRITE)

static void expect_field(int index, const char *name, uint64_t seen, uint64_t wanted)
{
	if (seen != wanted)
		FAULT("entry", "the entry of #%d has %s %#" PRIx64 ", not %#" PRIx64, index, name, seen, wanted);
}

static uint64_t family_of(const struct op *op)
{
	return op->verb == SEND ? FI_MSG : op->verb == TSEND ? FI_TAGGED : is_atomic(op) ? FI_ATOMIC : FI_RMA;
}

/* The target has processed `witness`, and so, by the order bits, all that came before it. */
static void processed(int witness)
{
	for (int i = op_at(witness)->first; i <= witness && !op_at(witness)->unsettled; i++) {
		if (lands_at_once(op_at(i)) && !me.ops[i].checked)
			check_landed(i, witness);
		me.ops[i].checked = true;
	}
}

static void judge_transmit(int index, const struct fi_cq_tagged_entry *entry)
{
	const struct op *op = op_at(index);

	if (!op->entry || !me.ops[index].posted || me.ops[index].has_entry || me.ops[index].error)
		FAULT("entry", "#%d has an entry that is not due", index);
	expect_field(index, "flags", entry->flags & KINDS,
		     family_of(op) | (is_message(op) ? FI_SEND : fetches(op) ? FI_READ : FI_WRITE));
	if (op->flags & FI_MATCH_COMPLETE && !board->run.receive_posted[op->take == MULTI ? op->slot : index])
		FAULT("level", "#%d completed before it had a receive", index);
	me.ops[index].has_entry = true;
	/* A transfer without an entry is known to have completed from the entry of a later one. */
	for (int i = op->first; i <= index; i++) {
		if ((op_at(i)->entry && i != index) || board->run.completed[i] || me.ops[i].error ||
		    (fetches(op_at(i)) && !fetches(op)))
			continue;
		if (fetches(op_at(i)))
			check_fetched(i);
		reuse_source(i);
		board->run.completed[i] = true;
	}
	if ((fetches(op) || op->flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) && me.seat->delivered <= index)
		me.seat->delivered = index + 1;
}

static void judge_envelope(int index, const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	const struct op *op = op_at(index);

	expect_field(index, "flags", entry->flags & (KINDS | FI_REMOTE_CQ_DATA),
		     family_of(op) | (is_message(op) ? FI_RECV : FI_REMOTE_WRITE) | (op->flags & FI_REMOTE_CQ_DATA));
	expect_field(index, "len", entry->len, op->len);
	if (op->flags & FI_REMOTE_CQ_DATA)
		expect_field(index, "data", entry->data, data_of(index));
	if (op->verb == TSEND)
		expect_field(index, "tag", entry->tag, op->tag);
	/* The C provider gives no source with a peek, which would leave every such program unjudged. */
	if (me.av && is_message(op) && !(me.ops[index].peeking && me.seat->provider == C))
		expect_field(index, "source", source, me.peer);
}

static void judge_arrival(int index, const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	if (!op_at(index)->rx_entry || me.ops[index].arrived)
		FAULT("entry", "the target of #%d has an entry that is not due", index);
	if (op_at(index)->take != DISCARD)
		judge_envelope(index, entry, source);
	if (has_place(op_at(index)))
		check_landed(index, index);
	processed(index);
	me.ops[index].arrived = true;
}

static int next_in_buffer(int head)
{
	for (int i = head; i < op_at(head)->end; i++) {
		if (op_at(i)->slot == head && !me.ops[i].arrived)
			return i;
	}
	return -1;
}

/* The release of the buffer comes with its last message, or in an entry of its own. */
static void judge_multi(int head, const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	const uint8_t *start = me.region + op_at(head)->target, *bytes = entry->buf;
	int index = next_in_buffer(head);

	if (me.ops[head].released || (index < 0) != (entry->flags == FI_MULTI_RECV))
		FAULT("entry", "the buffer of #%d has an entry that is not due", head);
	if (index >= 0) {
		judge_arrival(index, entry, source);
		if (bytes < start + me.ops[head].used || bytes + entry->len > start + op_at(head)->room)
			FAULT("entry", "#%d is not in the free part of its buffer", index);
		check_message_at(index, bytes);
		me.ops[head].used = bytes + entry->len - start;
	}
	me.ops[head].released = entry->flags & FI_MULTI_RECV;
	if (me.ops[head].released && next_in_buffer(head) >= 0)
		FAULT("entry", "the buffer of #%d was released with room to spare", head);
}

/* Errors are in order only once a process has begun to leave. COLLECT judges those of receives. */
static void judge_error(int index, int error)
{
	if (index >= 0 && me.ops[index].peeking && error == FI_ENOMSG) {
		me.ops[index].peeking = false;
		return;
	}
	if (!me.other->leaving)
		FAULT("error", "#%d failed: %s", index, fi_strerror(error));
	if (index < 0)
		return;
	if (op_at(index)->take != MULTI && (me.ops[index].has_entry || me.ops[index].arrived || me.ops[index].error))
		FAULT("ended-twice", "#%d ended twice, the second time with: %s", index, fi_strerror(error));
	me.ops[index].error = error;
	me.ops[index].peeking = false;
}

static int index_of(const void *context)
{
	size_t offset = (uintptr_t)context - (uintptr_t)me.ops;

	if (offset % sizeof me.ops[0] || offset / sizeof me.ops[0] >= (size_t)me.program->op_count)
		return -1;
	return offset / sizeof me.ops[0];
}

void judge_entry(const struct fi_cq_tagged_entry *entry, fi_addr_t source, int error)
{
	int index = index_of(entry->op_context);

	if (error) {
		judge_error(index, error);
	} else if (index < 0) {
		index = entry->data & 0xffff;
		if (entry->op_context || index >= me.program->op_count || op_at(index)->verb != WRITE ||
		    op_at(index)->from == me.index)
			FAULT("entry", "an entry with flags %#" PRIx64 " belongs to no transfer", entry->flags);
		judge_arrival(index, entry, source);
	} else if (op_at(index)->from == me.index) {
		judge_transmit(index, entry);
	} else if (me.ops[index].peeking) {
		judge_envelope(index, entry, source);
		me.ops[index].peeking = false;
		me.ops[index].peeked = true;
	} else if (op_at(index)->take == MULTI) {
		judge_multi(index, entry, source);
	} else {
		judge_arrival(index, entry, source);
	}
}

void judge_memory(void)
{
	int delivered = me.other->delivered;

	if (delivered && !me.ops[delivered - 1].checked) {
		if (lands_at_once(op_at(delivered - 1)) && !is_visible(delivered - 1) && !op_at(delivered - 1)->shared)
			FAULT("level", "#%d completed as delivered before its bytes were there", delivered - 1);
		processed(delivered - 1);
	}
	for (int i = 0; i < me.program->op_count; i++) {
		if (op_at(i)->watched && op_at(i)->from != me.index && !me.ops[i].checked && is_visible(i))
			processed(i);
	}
}

static enum counter counter_of(const struct op *op)
{
	enum counter counter = is_message(op) ? SENDS : fetches(op) ? READS : WRITES;

	return op->from == me.index ? counter : counter + RECEIVES;
}

/* A counter that has reached its total tells as much as the entries of all that it counts. */
static void counted(enum counter counter, int end)
{
	for (int i = 0; i < end; i++) {
		if (counter_of(op_at(i)) != counter || me.ops[i].counted)
			continue;
		me.ops[i].counted = true;
		if (counter == READS)
			check_fetched(i);
		if (op_at(i)->from == me.index)
			reuse_source(i);
		else if (has_place(op_at(i)))
			check_landed(i, i);
	}
}

bool counters_cover(int end)
{
	uint64_t totals[COUNTERS] = { 0 };
	bool covered = true;

	for (int i = 0; i < end; i++)
		totals[counter_of(op_at(i))]++;
	for (int counter = 0; counter < me.script->counters; counter++) {
		uint64_t value = fi_cntr_read(me.counters[counter]);

		if (value > totals[counter] || fi_cntr_readerr(me.counters[counter]))
			FAULT("counter", "counter %d is at %" PRIu64 " of %" PRIu64 ", with %" PRIu64 " errors",
			      counter, value, totals[counter], fi_cntr_readerr(me.counters[counter]));
		if (value == totals[counter])
			counted(counter, end);
		else
			covered = false;
	}
	return covered;
}
