/* The time from a new endpoint to its first answer, from a peer that already runs. */
#pragma once
#include "link.h"

void first_init(void);
void first_time(struct link *link);
