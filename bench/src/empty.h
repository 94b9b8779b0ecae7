/* The cost of reading a completion queue that has nothing in it. */
#pragma once
#include "link.h"

void empty_init(void);
void empty_time(struct link *link);
