/* The memory of this process, and running out of it. */
#pragma once

#include <sys/resource.h>

#include "harness.h"

#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* The number that `format` reads from the last line of a file that it fits. */
long long proc_value(const char *path, const char *format);
#define STATUS_BYTES(name) (proc_value("/proc/self/status", name ": %lld") * 1024)

void limit_address_space(rlim_t bytes);
/* Leaves the process `room` more bytes. It must come from peer_start_limited. */
void limit_memory(size_t room);
/* A sanitizer cannot run out of address space and live, so there blocks above 3 MiB are refused. */
struct peer peer_start_limited(void (*body)(struct peer *parent), long arg);
/* Pages of their own, which a later munmap makes inaccessible. */
void *mapped(size_t len);
