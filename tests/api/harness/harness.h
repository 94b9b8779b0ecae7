/* Test harness for the provider, through libfabric's public API only.
 *
 * Every case runs in its own process, PID, mount and network namespace (lo is up), with
 * a private working directory and /dev/shm. libfabric is not initialised until the case
 * first calls it, so setenv("FI_TCP_...") at the top of a case takes effect. A case fails
 * if a check fails, if it outlives its watchdog, if anything is written to stdout, if the
 * provider panics, or if descriptors or threads are not back at their starting counts. */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define CTX(n) ((void *)(uintptr_t)(n))
#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)

/* ---- Cases (runner.c) ---- */

struct test {
	const char *file, *name;
	void (*run)(void);
	int timeout; /* watchdog in seconds; 0 means 120 */
	bool full;   /* runs only with --full or --slow */
};
void test_register(const struct test *test);

/* TEST(name) { ... } or TEST(name, .full = true, .timeout = 300) { ... } */
#define TEST(id, ...)                                                                      \
	static void test_##id(void);                                                       \
	__attribute__((constructor)) static void register_##id(void)                       \
	{                                                                                  \
		static const struct test test = {                                          \
			.file = __FILE__, .name = #id, .run = test_##id, __VA_ARGS__ };    \
		test_register(&test);                                                      \
	}                                                                                  \
	static void test_##id(void)

/* Two cases, id_rdm and id_msg, whose shared body sees the endpoint type as `type`. */
#define TEST_BOTH(id, ...)                                                                 \
	static void both_##id(enum fi_ep_type type);                                       \
	TEST(id##_rdm, __VA_ARGS__) { both_##id(FI_EP_RDM); }                              \
	TEST(id##_msg, __VA_ARGS__) { both_##id(FI_EP_MSG); }                              \
	static void both_##id(enum fi_ep_type type)

/* ---- Checks and the process (check.c) ---- */

/* The calling line is passed down to helpers, so that a failure names the test's line. */
#define STRING_(x) #x
#define STRING(x) STRING_(x)
#define HERE __FILE__ ":" STRING(__LINE__)

__attribute__((noreturn, format(printf, 2, 3))) void fail_at(const char *at, const char *fmt, ...);
void check_eq_at(const char *at, const char *text, long long seen, long long wanted);
#define FAIL(...) fail_at(HERE, __VA_ARGS__)
#define CHECK(cond) ((cond) ? (void)0 : FAIL("%s", #cond))
#define CHECK_EQ(seen, wanted) check_eq_at(HERE, #seen, (long long)(seen), (long long)(wanted))
#define OK(call) check_eq_at(HERE, #call, (long long)(call), 0)

int64_t now_ms(void);
void sleep_ms(int ms);
/* The descriptors or threads in a directory of /proc whose number `counts`; all of them if that is NULL. */
int count_entries(const char *path, bool (*counts)(int number));
int count_fds(void);
/* Those whose link in /proc contains `kind`, such as "socket:[". A progress thread may add others at any time. */
int count_fds_of(const char *kind);
int count_threads(void);
/* How often `text` occurs in the stderr of this case and its peers. FI_LOG_LEVEL is warn. */
int log_count(const char *text);
/* Bytes that depend on the seed and the offset. */
void fill(void *buf, size_t len, uint64_t seed);
bool filled(const void *buf, size_t len, uint64_t seed);
uint64_t next_random(uint64_t *state);
/* Runs a shell command, which must succeed. */
__attribute__((format(printf, 1, 2))) void shell(const char *fmt, ...);

/* ---- Nodes (node.c) ---- */

/* Fails unless `info` comes, unlayered, from the provider that this process should use. */
void check_provider(const struct fi_info *info);
/* Hints for provider tcp with FI_MSG and FI_RMA plus `caps`; for RDM also FI_TAGGED,
 * FI_DIRECTED_RECV and FI_SOURCE. mr_mode is 0: offsets, and keys chosen by the test. */
struct fi_info *hints_new(enum fi_ep_type type, uint64_t caps);

/* Every field may be left zero. */
struct node_opts {
	enum fi_ep_type type;        /* RDM, unless `hints` says otherwise */
	uint64_t caps;               /* for hints_new */
	const struct fi_info *hints; /* instead of hints_new; stays the caller's */
	uint32_t version;            /* API_VERSION */
	const char *host;            /* source address: 127.0.0.1 */
	int port;
	bool auto_progress;
	enum fi_threading threading;
	const char *auth_key;        /* a string, put in the domain attributes */
	enum fi_cq_format format;    /* FI_CQ_FORMAT_TAGGED */
	enum fi_wait_obj wait;       /* of the CQs and counters: FI_WAIT_NONE */
	size_t cq_size;
	uint64_t cq_flags;           /* extra bind flags, such as FI_SELECTIVE_COMPLETION */
	bool counters;               /* txcntr: send, read, write; rxcntr: receive */
	bool no_enable;              /* bind everything, but leave fi_enable to the test */
};
#define OPTS(...) (&(struct node_opts){ __VA_ARGS__ })

struct node {
	struct node_opts opts;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq; /* MSG */
	struct fid_av *av; /* RDM */
	struct fid_cq *txcq, *rxcq;
	struct fid_cntr *txcntr, *rxcntr;
	struct fid_pep *pep;
	struct fid_ep *ep;
	struct fid_mr *mr[8]; /* from node_mr */
	fi_addr_t peer;       /* the other node of a pair */
	bool paused;          /* drive() leaves it alone */
	struct node *next;
};

union address {
	struct sockaddr sa;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};
union address address_of(const char *host, int port);
int address_port(const union address *address);

/* RDM: an enabled endpoint. MSG: everything but the endpoint, which the next calls make. */
void node_open(struct node *node, const struct node_opts *opts);
/* Opens node->ep from `info`, binds it to the node's objects and enables it. */
void node_endpoint(struct node *node, struct fi_info *info);
void node_listen(struct node *node);
/* Both leave FI_CONNECTED for expect_event. node_accept waits for the request. */
void node_connect(struct node *node, const union address *address);
void node_accept(struct node *node);
/* The name of the listener if there is one, else of the endpoint. */
union address node_name(struct node *node);
fi_addr_t node_insert(struct node *node, const union address *address);
/* A region with every access right, closed with the node. */
struct fid_mr *node_mr(struct node *node, void *buf, size_t len, uint64_t key);
/* Closes what is not NULL, and checks that each close succeeds. */
void node_close(struct node *node);
#define CLOSE(object) ((object) ? OK(fi_close(&(object)->fid)) : (void)0, (object) = NULL)

/* Two nodes that can reach each other at ->peer. For MSG, b listens and a connects. */
void pair_open(struct node *a, struct node *b, const struct node_opts *opts);
/* The same for two nodes that are already open. */
void pair_join(struct node *a, struct node *b);
void pair_close(struct node *a, struct node *b);

/* ---- Progress and expectations (expect.c); for the main thread only ---- */

/* One turn of progress on every open node that is not paused. Consumes no entry. */
void drive(void);
void drive_ms(int ms);

struct waiter {
	int64_t start;
	unsigned turns;
};
/* Drives, gives up the processor, and fails once the wait has lasted 30 s. */
void wait_turn(struct waiter *waiter, const char *at, const char *what);
#define UNTIL_AT(at, cond)                                                                 \
	for (struct waiter waiter_ = { 0 }; !(cond);)                                      \
	wait_turn(&waiter_, at, #cond)
#define UNTIL(cond) UNTIL_AT(HERE, cond)
/* Repeats a call while it gives -FI_EAGAIN; it must then return 0. */
#define POST(call)                                                                         \
	do {                                                                               \
		ssize_t posted_;                                                           \
		UNTIL((posted_ = (call)) != -FI_EAGAIN);                                   \
		check_eq_at(HERE, #call, posted_, 0);                                      \
	} while (0)

/* An entry of any format, or an error entry (err is not 0). */
struct completion {
	void *context;
	uint64_t flags, data, tag;
	size_t len, olen;
	void *buf;
	fi_addr_t source;
	int err;
};
bool cq_poll(struct fid_cq *cq, struct completion *out);
struct completion cq_next_at(const char *at, struct fid_cq *cq);
struct completion expect_at(const char *at, struct fid_cq *cq, void *context, int err);
void expect_none_at(const char *at, struct fid_cq *cq);
#define cq_next(cq) cq_next_at(HERE, cq)
#define expect(cq, context) expect_at(HERE, cq, context, 0)
#define expect_err(cq, context, err) expect_at(HERE, cq, context, err)
/* Drives for 30 ms, after which the CQ must be empty. */
#define expect_none(cq) expect_none_at(HERE, cq)

/* A connection event, or an error entry (err is not 0) with its err_data in `data`. */
struct event {
	uint32_t type;
	int err;
	fid_t fid;
	struct fi_info *info; /* the caller frees it */
	size_t len;
	uint8_t data[256];
};
bool eq_poll(struct fid_eq *eq, struct event *out);
struct event expect_event_at(const char *at, struct fid_eq *eq, uint32_t type, int err);
#define expect_event(eq, type) expect_event_at(HERE, eq, type, 0)
#define expect_event_err(eq, err) expect_event_at(HERE, eq, 0, err)

/* The connection or, on RDM, the send with this context must fail with FI_EACCES. */
void expect_denial(struct node *from, void *context);

/* Sends one checked untagged message from `from` to from->peer, which is `to`. */
void ping_at(const char *at, struct node *from, struct node *to);
#define ping(from, to) ping_at(HERE, from, to)

/* ---- Peer processes (peer.c) ---- */

enum provider {
	PROVIDER_SAME,   /* as the case */
	PROVIDER_C,      /* built into the host; on host 1.17, which has no RDM, into 2.1 */
	PROVIDER_C_HOST, /* built into the host, even 1.17 */
	PROVIDER_RELEASE, /* the last release of this provider, from ci/release */
};

/* One end of a channel between a case and a process that it started. */
struct peer {
	pid_t pid;
	int fd;
	long arg;
};
struct peer_opts {
	enum provider provider;
	long arg;           /* becomes parent->arg */
	const char *env[6]; /* "NAME=value", on top of the case's environment */
};
/* Runs `body` in a fresh copy of this program, with the same closing checks as a case.
 * peer_start(body) or peer_start(body, .provider = PROVIDER_C, .arg = 3) */
#define peer_start(body, ...) peer_start_with(body, &(struct peer_opts){ __VA_ARGS__ })
struct peer peer_start_with(void (*body)(struct peer *parent), const struct peer_opts *opts);
void peer_put(struct peer *peer, const void *buf, size_t len);
/* Waiting for the other side drives this side's nodes. */
void peer_get(struct peer *peer, void *buf, size_t len);
bool peer_ready(struct peer *peer);
void peer_signal(struct peer *peer);
void peer_await(struct peer *peer);
void peer_barrier(struct peer *peer);
/* Called on both sides: makes node->peer the other side's node. For MSG the case listens. */
void peer_join(struct peer *peer, struct node *node);
/* Waits for the process, which must exit with status 0. */
void peer_finish(struct peer *peer);
/* SIGKILL; the process must not have ended by itself. */
void peer_kill(struct peer *peer);
/* SIGSTOP, returning once it has stopped; and SIGCONT. */
void peer_stop(struct peer *peer);
void peer_resume(struct peer *peer);
