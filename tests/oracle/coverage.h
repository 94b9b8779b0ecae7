/* Counts what the judged programs contained, so that a run which compares nothing cannot pass. */
#pragma once

#include "program.h"

/* Before the workers are forked. */
void coverage_init(void);
void coverage_add(const struct program *program);
/* Prints the counts, and returns how many of them are 0. */
int coverage_report(void);
