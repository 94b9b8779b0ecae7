/* The command line of every benchmark program: NAME=VALUE words. */
#pragma once
#include <stdbool.h>

void options_init(int argc, char **argv);
const char *option_text(const char *name, const char *fallback);
double option_number(const char *name, double fallback);
/* Position of the value in `choices`, a null-terminated list whose first entry is the default. */
int option_choice(const char *name, const char *const *choices);
#define OPTION_CHOICE(name, ...) option_choice(name, (const char *const[]){__VA_ARGS__, 0})
/* Fails if a word was never asked for, so that a misspelt option cannot measure something else. */
void options_finish(void);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
