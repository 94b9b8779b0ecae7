/* Workloads that measure how time and memory grow. */
#pragma once
#include "link.h"

/* Reads their options and, for `peers`, starts the process that plays the idle peers. */
void scale_init(bool peers);
/* Resident memory for a domain, an endpoint and a first message. */
void scale_footprint(struct link *link);
/* Memory per idle peer, and what idle peers cost an active pair. */
void scale_peers(struct link *link);
/* Many posted receives, or many unexpected messages, matched in reverse. */
void scale_match(struct link *link, bool unexpected);
