/* What the harness's own files share. */
#pragma once

#include "harness.h"

#define LOG_FILE "stderr" /* in the case's working directory */

extern struct node *open_nodes;

struct baseline {
	int fds, threads;
};
struct baseline baseline_take(void);
void baseline_check(struct baseline start);

/* The entry point of a process started by peer_start. */
int peer_main(char **args);
/* Makes this process, and those it starts, use libfabric's own provider. */
void use_c_provider(void);
/* The same for the last release of this provider. */
void use_release(void);
