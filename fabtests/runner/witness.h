#pragma once

#include <rdma/fabric.h>

/* These must not take the place of a test program's functions, nor give way to them. */
#pragma GCC visibility push(hidden)
void record(const char *kind, const char *name, uint32_t version, const char *file);
const char *file_of(void *function);
void watch_collectives(struct fid_fabric *fabric);
#pragma GCC visibility pop
