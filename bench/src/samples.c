#include "samples.h"

#include <stdio.h>
#include <stdlib.h>

#include "options.h"

/* Fixed, so that adding a sample never stops to copy the others. */
enum { MAX_SAMPLES = 1 << 22 };
static float samples[MAX_SAMPLES];
static long count;

void samples_add(double seconds)
{
	if (count < MAX_SAMPLES)
		samples[count++] = seconds * 1e6;
}

static int compare(const void *left, const void *right)
{
	float a = *(const float *)left, b = *(const float *)right;
	return (a > b) - (a < b);
}

void samples_report(const char *name)
{
	float *first = samples + count / 6;
	long kept = count - count / 6;
	if (!kept)
		fail("no samples of %s", name);
	qsort(first, kept, sizeof(*first), compare);
	printf("%s %g\n%s_p90 %g\n", name, first[kept / 2], name, first[kept * 9 / 10]);
}
