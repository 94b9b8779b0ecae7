/* What this process consumes. */
#pragma once

#include "harness.h"

/* Bytes that are allocated and not yet freed, whoever did it. */
int64_t heap_bytes(void);
/* A sender keeps a copy of what its socket holds. This keeps that out of a count of other bytes. */
void shrink_send_buffers(void);
/* Processor time of all threads. */
int64_t cpu_ms(void);
/* How often any thread has gone to sleep. */
long sleeps(void);
/* Attempts to connect so far, and TCP sockets whose owner still has them connected, in this network
 * namespace. A loopback connection has two sockets. */
long count_dials(void);
long count_connected_sockets(void);
/* The resets that it has sent. */
long count_resets(void);

void check_at_most_at(const char *at, const char *text, long long seen, long long limit);
#define CHECK_AT_MOST(seen, limit) check_at_most_at(HERE, #seen, seen, limit)

/* Zeroed memory, or filled from `seed`. The caller frees it. */
void *zeroed(size_t len);
void *patterned(size_t len, uint64_t seed);
/* The value of a variable that tests/api/run sets from an option. */
long option_value(const char *name, long otherwise);
