/* The control channel: memory that a worker shares with the two processes of its current run. */
#pragma once

#include "program.h"

#include <stdatomic.h>
#include <sys/types.h>

enum provider { C, OURS, RELEASE, PROVIDERS };

/* What went wrong. Findings are counted by `kind`. */
struct fault {
	char kind[32], text[400];
	int side, steps[2];
};

struct seat {
	enum provider provider;
	_Atomic bool wanted; /* its fork server has yet to start it */
	_Atomic int status;  /* from wait, once `mark` is GONE */
	_Atomic int mark, step, awaited;
	_Atomic bool leaving, finished, gave_up, reaped, sleeping;
	/* Turns of waiting that the process has made since the pulse became `idle_since`. */
	_Atomic unsigned idle, idle_since;
	_Atomic int delivered; /* one past its latest transfer that it knows the target has processed */
	_Atomic bool named, warm;
	char name[64];
};

struct board {
	struct {
		_Atomic unsigned pulse; /* changes whenever either process gets anywhere */
		_Atomic bool cancelled, blamed, faulted;
		struct fault fault;
		struct seat seats[2];
		_Atomic bool receive_posted[MAX_OPS], completed[MAX_OPS];
	} run;
	struct program program;
};

extern struct board *board;
/* The file that holds each provider's code. */
extern const char *libraries[PROVIDERS];

static inline unsigned idle_turns(const struct seat *seat)
{
	return seat->idle_since == board->run.pulse ? seat->idle : 0;
}

/* ---- board.c ---- */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *fmt, ...);
void *map_shared(size_t size);
int64_t now_ms(void);
void beat(void);
/* Sleeps for `us`, unless the pulse is no longer `pulse` or changes. */
void doze(struct seat *seat, unsigned pulse, long us);
/* Records the first fault of a run. */
__attribute__((format(printf, 3, 4))) void blame(int side, const char *kind, const char *fmt, ...);
/* The kind of fault for data that did not survive the departure of `side`. */
const char *loss_kind(int side);

/* ---- memory.c ---- */
void make_patterns(void);

/* ---- objects.c ---- */
/* Makes libfabric load its providers, so that forked processes need not. */
void load_providers(void);

/* ---- side.c ---- */
__attribute__((noreturn)) void play(int side);
