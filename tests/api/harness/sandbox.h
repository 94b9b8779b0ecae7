/* System calls that fail, by seccomp filters. A filter binds the calling thread and those it
 * starts for the rest of their lives. */
#pragma once

#include <sys/syscall.h>

#include "harness.h"

/* The call fails with `error` if its argument number `arg` (from 0) is `value`, or always if
 * `arg` is ANY_ARGUMENT. */
#define ANY_ARGUMENT (-1)
void deny(long call, int arg, uint32_t value, int error);
/* The call ends the process, as it does by default under systemd's SystemCallFilter. */
void kill_on(long call);

/* Puts the calls that make or set up a descriptor or a thread under the control of fault_arm. */
void fault_install(void);
/* The nth of those calls from now, counted from 1, fails with FAULT. 0 disarms. */
#define FAULT ENOBUFS
void fault_arm(int nth);
/* The number of the call that failed since fault_arm, or 0. */
long fault_fired(void);
