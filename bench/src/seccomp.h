/* The restriction that container runtimes put on a process by default. */
#pragma once

/* Makes io_uring_setup fail with EPERM, here and in every later thread and child. */
void seccomp_deny_io_uring(void);
