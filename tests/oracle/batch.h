/* What the two halves of the generator share. */
#pragma once

#include "program.h"

void seed_dice(uint64_t seed);
size_t below(size_t bound);
bool chance(unsigned percent);
#define ONE_OF(...) ((const uint64_t[]){ __VA_ARGS__ })[below(COUNT(((const uint64_t[]){ __VA_ARGS__ })))]

/* What a round needs of its transfers. */
struct shape {
	int from, count;
	int early;            /* how many of them have their receives posted beforehand */
	int unsettled;        /* how many, at the end, may be cut off */
	size_t each, total;   /* one size for all, and a bound on the sum; 0 leaves them open */
	size_t blocker;       /* if not 0, the size of the last but one */
	bool unanswered;      /* none needs the target's process in order to complete */
	bool unfenced;
	bool reversed;        /* the late receives are posted last to first */
	bool only_tagged, only_messages;
	bool stream;          /* plain messages with entries, only one of them under way at a time */
	bool last_has_entry, last_is_inject;
};

/* Whether a message without a receive always finds room at its target. */
static inline bool is_roomy(const struct program *program)
{
	return program->settings == DEFAULTS || program->settings == SHORT_LINGER;
}

static inline bool has_tags(const struct program *program)
{
	return program->type == FI_EP_RDM || program->extended;
}

size_t pick_size(void);
/* Appends shape->count transfers, and returns the index of the first. */
int add_batch(struct program *program, const struct shape *shape);
