/* One of the two processes of a run. */
#pragma once

#include "board.h"

#include <sys/uio.h>
#include <unistd.h>

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define KEY 0x0102030405060708

/* What this process knows of a transfer. Its address is the context of the calls. */
struct progress {
	struct fi_context2 context;
	bool posted, has_entry, freed; /* at the initiator */
	bool peeking, peeked, arrived, checked; /* at the target */
	bool released; /* a multi-receive buffer, of which `used` bytes are taken */
	size_t used;
	bool counted;
	int error;
};

struct side {
	int index;
	const struct program *program;
	const struct script *script;
	struct seat *seat, *other;
	uint8_t *local, *region;

	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *cqs[2]; /* the second is NULL if one serves both directions */
	struct fid_cntr *counters[COUNTERS];
	struct fid_mr *mr;
	struct fid_pep *pep;
	struct fid_ep *ep;
	fi_addr_t peer;
	bool connected, shut_down;

	struct progress ops[MAX_OPS];
};
extern struct side me;

static inline const struct op *op_at(int index) { return &me.program->ops[index]; }
static inline uint64_t data_of(int index) { return 0xda7a000000000000 | (uint64_t)index << 32 | index; }

/* Not exit: the provider's own exit path would only delay the report. */
#define FAULT_OF(side, ...) (blame(side, __VA_ARGS__), atomic_store(&me.seat->gave_up, true), _exit(1))
#define FAULT(...) FAULT_OF(me.index, __VA_ARGS__)
#define OK(call)                                                                           \
	do {                                                                               \
		long result_ = (call);                                                     \
		if (result_)                                                               \
			FAULT("call", "%s gave %s", #call, fi_strerror(-result_));         \
	} while (0)

/* ---- wait.c ---- */
/* One turn of a wait: reads and judges what the provider has, if `calling`, or else sleeps a little. */
void turn(bool calling);
#define UNTIL(cond)                                                                        \
	while (!(cond))                                                                    \
	turn(true)

/* ---- objects.c ---- */
void open_objects(void);
void read_events(void);
__attribute__((noreturn)) void leave(void);

/* ---- post.c ---- */
/* Each makes its call once. */
ssize_t post_transfer(int index);
ssize_t post_receive(int index);
ssize_t post_peek(int index);

/* ---- memory.c ---- */
void map_buffers(void);
void unmap_buffers(void);
/* The pieces of the initiator's buffer. */
void local_pieces(int index, struct iovec *pieces);
uint8_t *result_buffer(int index);
void fill_source(int index);
/* Overwrites the source, as a program that reuses its buffer does. */
void reuse_source(int index);
void check_fetched(int index);
void check_message_at(int index, const uint8_t *bytes);
bool is_visible(int index);
/* The bytes of `index` must be in the region, as `witness` has been processed. */
void check_landed(int index, int witness);
void check_gaps(int first);

/* ---- judge.c ---- */
void judge_entry(const struct fi_cq_tagged_entry *entry, fi_addr_t source, int error);
/* Looks at the flags in memory, and at what the other process says has been delivered. */
void judge_memory(void);
bool counters_cover(int end);
