#include "options.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_WORDS = 64 };
static char **words;
static int word_count;
static bool used[MAX_WORDS];

void fail(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	_exit(1);
}

void options_init(int argc, char **argv)
{
	words = argv + 1;
	word_count = argc - 1;
	if (word_count > MAX_WORDS)
		fail("too many options");
	setvbuf(stdout, NULL, _IOLBF, 0);
}

const char *option_text(const char *name, const char *fallback)
{
	size_t length = strlen(name);
	for (int i = 0; i < word_count; i++) {
		if (!strncmp(words[i], name, length) && words[i][length] == '=') {
			used[i] = true;
			fallback = words[i] + length + 1;
		}
	}
	return fallback;
}

double option_number(const char *name, double fallback)
{
	const char *text = option_text(name, NULL);
	if (!text)
		return fallback;
	char *end;
	double value = strtod(text, &end);
	if (end == text || *end || value < 0)
		fail("%s=%s: expected a number", name, text);
	return value;
}

int option_choice(const char *name, const char *const *choices)
{
	const char *text = option_text(name, choices[0]);
	for (int i = 0; choices[i]; i++)
		if (!strcmp(text, choices[i]))
			return i;
	fail("%s=%s: unknown value", name, text);
}

void options_finish(void)
{
	for (int i = 0; i < word_count; i++)
		if (!used[i])
			fail("unknown option %s", words[i]);
}
