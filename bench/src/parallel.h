/* Threads that each stream from their own endpoint and queue in one shared domain. Each also
 * drives its own receiver, in a private domain, so that two cores are enough for two streams. */
#pragma once
#include "link.h"

void parallel_init(void);
/* Prints the rate of the `streams` (1 or 2) together. */
void parallel_time(struct link *sender);
