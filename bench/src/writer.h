/* Ways for a bare socket to write a burst of messages. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Reads the options. */
void writer_init(void);
void writer_open(int socket);
/* `last` is the hint that MPI does not give: only write=more and write=batch use it. */
void writer_send(const char *data, size_t size, bool last);
/* The sender is about to wait for an answer, as when it reads a completion queue. */
void writer_flush(void);
