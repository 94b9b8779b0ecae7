/* Durations of single events, for figures that are a median and not a mean. */
#pragma once

void samples_add(double seconds);
/* Prints the median as NAME and the 90th percentile as NAME_p90, in microseconds.
 * The first sixth is the warm-up and does not count. */
void samples_report(const char *name);
