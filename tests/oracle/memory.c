/* The buffers of a process, and a model of what each byte in them must be. */
#include "side.h"

#include <sys/mman.h>

#define PERIOD 65521 /* a prime, so that no likely displacement maps a pattern onto itself */
#define CHUNK (16 * KIB)
#define REUSED 0xff /* never in a pattern, and neither is 0 */
#define HUGE_PAGE (2 * MIB)

static uint8_t patterns[PERIOD + CHUNK];

void make_patterns(void)
{
	uint64_t state = 1;

	for (size_t i = 0; i < sizeof patterns; i++) {
		state = state * 6364136223846793005 + 1442695040888963407;
		patterns[i] = i < PERIOD ? 1 + (state >> 33) % 254 : patterns[i - PERIOD];
	}
}

/* CHUNK bytes of the payload of a transfer, from `offset` on. */
static const uint8_t *pattern(int index, size_t offset)
{
	return patterns + (index * (size_t)7919 + offset) % PERIOD;
}

static size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

static void fill(uint8_t *to, int index, size_t offset, size_t len)
{
	for (size_t at = 0; at < len; at += CHUNK)
		memcpy(to + at, pattern(index, offset + at), least(CHUNK, len - at));
}

/* A read of a buffer of its own finds bytes that the target put there at the start. */
static bool is_preset(int index)
{
	return !stores(op_at(index)) && op_at(index)->slot == index;
}

static size_t mapped_size(void)
{
	return me.script->local_size + me.script->region_size;
}

void map_buffers(void)
{
	uint8_t *memory = mmap(NULL, mapped_size() + 2 * HUGE_PAGE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		die("mmap: %m");
	me.local = memory + -(uintptr_t)memory % HUGE_PAGE;
	me.region = me.local + me.script->local_size;
	/* Faults on small pages would be most of the cost of a run. */
	if (mapped_size() > 256 * KIB)
		madvise(me.local, mapped_size() + HUGE_PAGE, MADV_HUGEPAGE);
	for (int i = 0; i < me.program->op_count; i++) {
		if (op_at(i)->from != me.index && is_preset(i))
			fill(me.region + op_at(i)->target, i, 0, op_at(i)->len);
	}
}

/* Keeps the addresses taken, so that a later access cannot hit something else. */
void unmap_buffers(void)
{
	if (mmap(me.local, mapped_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		die("mmap: %m");
}

void local_pieces(int index, struct iovec *pieces)
{
	const struct op *op = op_at(index);

	for (int i = 0; i < op->pieces; i++) {
		size_t start = op->len * i / op->pieces, end = op->len * (i + 1) / op->pieces;

		pieces[i] = (struct iovec){ me.local + op->local + start + i * GAP, end - start };
	}
}

uint8_t *result_buffer(int index)
{
	const struct op *op = op_at(index);

	return me.local + op->local + (op->verb == SWAP ? op->len + GAP : 0);
}

void fill_source(int index)
{
	struct iovec pieces[MAX_PIECES];
	size_t offset = 0;

	local_pieces(index, pieces);
	for (int i = 0; i < op_at(index)->pieces; offset += pieces[i++].iov_len)
		fill(pieces[i].iov_base, index, offset, pieces[i].iov_len);
}

void reuse_source(int index)
{
	const struct op *op = op_at(index);

	if (stores(op) && !me.ops[index].freed)
		memset(me.local + op->local, REUSED, op->len + (op->pieces - 1) * GAP);
	me.ops[index].freed = true;
}

static bool covers(int index, int slot, size_t at)
{
	const struct op *op = op_at(index);

	return op->slot == slot && (stores(op) || is_preset(index)) && at >= op->target && at < op->target + op->len;
}

/* Up to CHUNK bytes of the region, from `at` on, once the transfers before `end` have been applied. */
static const uint8_t *model(int slot, int end, size_t at, size_t len)
{
	static uint8_t bytes[CHUNK];

	if (!op_at(slot)->shared && (end > slot || is_preset(slot)))
		return pattern(slot, at - op_at(slot)->target);
	memset(bytes, 0, len);
	for (int i = slot; i < end || (i == slot && is_preset(i)); i++) {
		const struct op *op = op_at(i);
		size_t start = op->target > at ? op->target : at, stop = least(op->target + op->len, at + len);
		const uint8_t *payload = pattern(i, start - op->target);

		if (start >= stop || !covers(i, slot, start))
			continue;
		if (op->verb != ADD)
			memcpy(bytes + (start - at), payload, stop - start);
		for (size_t n = 0; op->verb == ADD && n < stop - start; n++)
			bytes[start - at + n] += payload[n];
	}
	return bytes;
}

/* How many of `len` bytes agree with the model. */
static size_t agreeing(const uint8_t *seen, int slot, int end, size_t at, size_t len)
{
	for (size_t done = 0; done < len; done += CHUNK) {
		size_t part = least(CHUNK, len - done);
		const uint8_t *wanted = model(slot, end, at + done, part);

		if (!memcmp(seen + done, wanted, part))
			continue;
		for (size_t n = 0; n < part; n++) {
			if (seen[done + n] != wanted[n])
				return done + n;
		}
	}
	return len;
}

static char class_of(const struct op *op)
{
	return is_message(op) ? 's' : fetches(op) ? 'r' : 'w';
}

__attribute__((noreturn)) static void misordered(int later, int earlier, const char *how, size_t offset)
{
	char kind[16];

	snprintf(kind, sizeof kind, "order-%ca%c", class_of(op_at(later)), class_of(op_at(earlier)));
	FAULT(kind, "#%d took effect before #%d: %s, at byte %zu", later, earlier, how, offset);
}

static void check_not_reused(int index, const uint8_t *seen, size_t offset)
{
	if (*seen == REUSED)
		FAULT_OF(op_at(index)->from, "reused-buffer",
			 "byte %zu of #%d is what it wrote into a buffer that it had back", offset, index);
}

void check_fetched(int index)
{
	const struct op *op = op_at(index);
	struct iovec pieces[MAX_PIECES];
	size_t offset = 0;

	local_pieces(index, pieces);
	pieces[0].iov_base = result_buffer(index);
	for (int i = 0; i < op->pieces; offset += pieces[i++].iov_len) {
		const uint8_t *seen = pieces[i].iov_base;
		size_t good = agreeing(seen, op->slot, index, op->target + offset, pieces[i].iov_len);
		size_t at = op->target + offset + good;

		if (seen[pieces[i].iov_len])
			FAULT("overrun", "#%d wrote past its buffer", index);
		if (good == pieces[i].iov_len)
			continue;
		check_not_reused(index, seen + good, offset + good);
		for (int other = index - 1; other >= op->slot; other--) {
			if (covers(other, op->slot, at) && seen[good] == *model(op->slot, other, at, 1))
				misordered(index, other, "it read the old bytes", offset + good);
		}
		for (int other = index + 1; other < op->end; other++) {
			if (covers(other, op->slot, at) && seen[good] == *model(op->slot, other + 1, at, 1))
				misordered(other, index, "that read the new bytes", offset + good);
		}
		FAULT("bytes", "byte %zu that #%d read is %#x", offset + good, index, seen[good]);
	}
}

void check_message_at(int index, const uint8_t *bytes)
{
	size_t len = op_at(index)->len;

	for (size_t at = 0; at < len; at += CHUNK) {
		if (!memcmp(bytes + at, pattern(index, at), least(CHUNK, len - at)))
			continue;
		while (bytes[at] == *pattern(index, at))
			at++;
		check_not_reused(index, bytes + at, at);
		FAULT("bytes", "byte %zu of #%d is %#x", at, index, bytes[at]);
	}
}

/* The offset of the first byte that is wrong and that no later transfer may have changed. */
static size_t first_wrong(int index)
{
	const struct op *op = op_at(index);
	size_t at = op->target, end = at + op->len;

	while ((at += agreeing(me.region + at, op->slot, index + 1, at, end - at)) < end) {
		int later = index + 1;

		while (later < op->end && !covers(later, op->slot, at))
			later++;
		if (later == op->end)
			break;
		at = least(end, op_at(later)->target + op_at(later)->len);
	}
	return at - op->target;
}

bool is_visible(int index)
{
	const struct op *op = op_at(index);

	/* The last byte alone saves most of the comparisons. */
	if (!op->shared && op->len && !me.region[op->target + op->len - 1])
		return false;
	return first_wrong(index) == op->len;
}

void check_landed(int index, int witness)
{
	const struct op *op = op_at(index);
	size_t offset = first_wrong(index), at = op->target + offset;

	if (offset == op->len)
		return;
	check_not_reused(index, me.region + at, offset);
	if (witness != index)
		misordered(witness, index, "its bytes are not there", offset);
	for (int earlier = index - 1; earlier >= op->slot; earlier--) {
		if (covers(earlier, op->slot, at) && me.region[at] == *pattern(earlier, at - op_at(earlier)->target))
			misordered(index, earlier, "their common buffer holds the earlier bytes", offset);
	}
	FAULT("bytes", "byte %zu of #%d is %#x", offset, index, me.region[at]);
}

void check_gaps(int first)
{
	for (int i = first; i < op_at(first)->end; i++) {
		for (int n = 1; op_at(i)->slot == i && n <= GAP; n++) {
			if (me.region[op_at(i)->target - n])
				FAULT("overrun", "the bytes before the buffer of #%d have changed", i);
		}
	}
}
