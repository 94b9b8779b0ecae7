/* A generated program: two processes, the transfers between them, and the steps of each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define MAX_OPS 2048
#define MAX_STEPS (3 * MAX_OPS)
#define MAX_PIECES 4
#define INJECT_SIZE 128
#define MIN_MULTI_RECV 64
#define ORDERED_READ 4096 /* the max_order_war_size that extended programs ask for */
#define GAP 16 /* bytes between buffers, which nothing may touch */

/* ADD, FETCH and SWAP are atomics on bytes. */
enum verb { SEND, TSEND, WRITE, READ, ADD, FETCH, SWAP };
/* Which call of the verb's family: fi_sendmsg, fi_send, fi_sendv or fi_inject. */
enum form { BY_MSG, BY_PLAIN, BY_VECTOR, BY_INJECT };
/* How the target takes a message. */
enum take { RECEIVE, MULTI, PEEK, CLAIM, DISCARD };

/* One transfer, at both of its ends. Receive buffers lie in the target's registered region, so
 * messages and RMA can meet on the same bytes. */
struct op {
	int from;          /* the initiator: 0 is A, 1 is B */
	int first, end;    /* its batch: the transfers of one round in one direction */
	enum verb verb;
	enum form form;
	int pieces;
	uint64_t flags;    /* as passed, or as the endpoint's defaults have them */
	bool entry;        /* the initiator gets an entry */
	size_t len, local; /* `local` is an offset in the initiator's buffers */

	int slot;          /* the first transfer that uses the same buffer of the target */
	bool shared;       /* another one does */
	size_t target;     /* an offset in the region */
	bool watched;      /* a flag, which the target polls in memory */
	bool unsettled;    /* a process may leave while it is under way */

	enum take take;
	enum form rx_form;
	int rx_pieces;
	size_t room;       /* of the receive */
	uint64_t tag, ignore;
	bool directed;
	bool early;        /* the receive is posted before the send */
	bool rx_entry;     /* the target gets an entry */
};

static inline bool is_message(const struct op *op) { return op->verb <= TSEND; }
static inline bool is_atomic(const struct op *op) { return op->verb >= ADD; }
static inline bool stores(const struct op *op) { return op->verb != READ && op->verb != FETCH; }
static inline bool fetches(const struct op *op) { return op->verb == READ || op->verb >= FETCH; }
static inline bool is_copied(const struct op *op) { return op->form == BY_INJECT || op->flags & FI_INJECT; }
/* Whether the program knows where the bytes land. */
static inline bool has_place(const struct op *op) { return stores(op) && op->take != MULTI && op->take != DISCARD; }
/* Whether they are there once the target has processed the transfer. */
static inline bool lands_at_once(const struct op *op) { return has_place(op) && (!is_message(op) || op->early); }

/* The points of a round that a process announces over the control channel. */
enum phase { READY = 1, POSTED, COMPLETED, RECEIVED, DONE, PHASES };

enum action {
	POST,          /* op */
	POST_RECEIVE,  /* op */
	WAIT_ENTRY,    /* op; after it, the process reuses the buffers that the entry frees */
	TRY_ENTRY,     /* the same, but the process leaves if the entry is slow to come */
	WAIT_ARRIVAL,  /* op, by its entry or else by its bytes */
	WAIT_COUNTERS, /* until they have counted the transfers before op */
	ANNOUNCE,      /* mark */
	AWAIT,         /* the other's mark, while calling the provider */
	DAWDLE,        /* the same, but only while the other gets on */
	REST,          /* the other's mark, without any call */
	NAP,           /* the same, but only while the other gets on */
	AUDIT,         /* the target's memory, for the batch of op */
	COLLECT,       /* what the other had completed of the batch of op when it left */
	WAIT_SHUTDOWN,
	LEAVE,
};
#define GONE INT32_MAX /* the mark of a process that has ended */

/* What lets a process stop calling while the other still depends on it. */
enum excuse { NO_EXCUSE, SAW_LAST_ENTRY, INJECTED_LAST, LITTLE_IS_SENT, HAS_THREAD };

struct step {
	enum action action;
	int arg;
	enum excuse excuse;
};

enum exit_path { CLOSE, SHUTDOWN, EXIT, EXIT_UNMAPPED };
enum waiting { POLLING, SREAD, WAIT_FD };
enum settings { DEFAULTS, BUDGET_4K, BUDGET_64K, BUDGET_256K, BUDGET_1M, BUDGET_4M, SAVED_16K, SHORT_LINGER, SETTINGS };
enum counter { SENDS, WRITES, READS, RECEIVES, REMOTE_WRITES, REMOTE_READS, COUNTERS };

struct script {
	enum waiting waiting;
	enum exit_path exit_path;
	bool one_cq, tx_selective, rx_selective;
	bool must_linger; /* it leaves while its receiver sends, which only today's provider promises to survive */
	uint64_t op_flags;
	int counters; /* how many of `enum counter` are bound */
	size_t local_size, region_size;
	int step_count;
	struct step steps[MAX_STEPS];
};

struct program {
	uint64_t seed;
	enum fi_ep_type type;
	enum settings settings;
	bool extended; /* beyond what the C provider offers, so it has no verdict */
	bool deserted; /* the target of the last transfers leaves without waiting for them */
	bool warm_up;  /* each side first sends a long message; never generated */
	bool auto_progress, asks_for_order;
	enum fi_threading threading;
	int op_count;
	struct op ops[MAX_OPS];
	struct script scripts[2];
};

static inline bool has_small_budget(const struct program *program)
{
	return program->settings >= BUDGET_4K && program->settings <= BUDGET_4M;
}

/* ---- generate.c ---- */
void generate(struct program *program, uint64_t seed);

/* ---- describe.c ---- */
/* "NAME=value", or NULL for the defaults. */
const char *setting_of(enum settings settings);
void describe_step(FILE *out, const struct program *program, int side, int index);
void describe(FILE *out, const struct program *program);
