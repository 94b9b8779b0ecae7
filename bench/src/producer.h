/* A leader that injects a message, computes, and never reads its queue. */
#pragma once
#include "link.h"

/* Prints the time from just before the injection to the follower's reading of the completion. */
void producer_time(struct link *link);
