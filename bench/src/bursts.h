/* Bursts of messages with computation around them, dealt to the lanes in turn. */
#pragma once
#include "link.h"

void bursts_init(void);
/* Rounds of a burst from the leader and one answer. */
void bursts_time(struct link *link);
/* Rounds in which both sides send a burst at once. */
void bursts_time_halo(struct link *link);
/* As bursts_time, for each of `cells=COUNT:SIZE:GAP:COMPUTE,...`. Prints `cellN MICROSECONDS`. */
void bursts_sweep(struct link *link);
