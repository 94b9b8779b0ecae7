/* Whose fault a failed run is. docs/oracle.md has the rules. */
#pragma once

#include "launch.h"

enum verdict {
	FINDING,   /* ours */
	EXCUSED,   /* the C provider or the release does not always get the program right against itself */
	INHERITED, /* the other provider of a mixed pair has this fault without ours too */
};

/* May run the program on the board many more times. */
enum verdict verdict_on(enum provider a, enum provider b, const struct report *report);
