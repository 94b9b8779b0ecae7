/* Running the program on the board with a pair of providers. */
#pragma once

#include "board.h"

/* Gives the calling process a board, a log and a network of its own. */
void launch_init(void);
/* Returns whether the run was right. If not, `report` describes its fault and holds its log. */
struct report {
	struct fault fault;
	bool crashed; /* the process of fault.side did */
	char text[8192];
};
bool launch(enum provider a, enum provider b, bool patient, struct report *report);
