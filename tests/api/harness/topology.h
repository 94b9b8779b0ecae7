/* Networks as sites have them. Each host is a named network namespace, and each rank a process. */
#pragma once

#include "harness.h"

/* Makes hosts with these names, separated by spaces. They have only loopback. */
void hosts_open(const char *names);
/* Runs a shell command on a host. It must succeed, and has no single quotes. */
__attribute__((format(printf, 2, 3))) void on_host(const char *host, const char *fmt, ...);
/* Joins two hosts with a cable, whose ends get these names and are up. */
void wire(const char *host, const char *device, const char *other, const char *other_device);
/* Hosts a and b on one cable, as 10.0.0.1 and 10.0.0.2 on eth0, with their default routes on it. */
void lan_open(void);
/* Hosts a (10.1.0.2) and b (10.2.0.2) on eth0, and between them the router r, on to-a and to-b. */
void routed_open(void);
/* Replaces a host's nftables rules. "" removes them. */
void firewall(const char *host, const char *rules);
/* Returns once the kernel has seen a carrier on all of a host's cables, and checked its addresses. */
void host_settle(const char *host);
/* Moves this process, which must have one thread, to a host. */
void host_become(const char *host);
/* Limits what a host sends on a device, in Mbit/s. */
void cap_rate(const char *host, const char *device, int rate);
/* The same with a lower limit for each TCP flow, as clouds have. It replaces no nftables rules. */
void cap_flows(const char *host, const char *device, int rate, int flow_rate);
