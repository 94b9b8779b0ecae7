/* Counted runs of the program on the board, and how their faults are printed. */
#pragma once

#include "launch.h"

extern const char *const provider_names[PROVIDERS];
/* Whether to print the failures that are no findings. */
extern bool verbose;

/* Call it before forking, so that all workers share one count. */
void trial_init(void);
/* Runs the program once, and returns whether that run was right. */
bool trial(enum provider a, enum provider b, struct report *report);
unsigned trial_count(void);
void tell(const char *label, enum provider a, enum provider b, const struct report *report);
