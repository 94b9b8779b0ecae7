#include "link.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

enum wait { WAIT_SPIN, WAIT_SREAD, WAIT_FD };
enum { CQ_BATCH = 64, GREETING_TAG = 2 };

static struct fi_info *hints;
static enum wait wait;
static bool threads;
static struct name *names;
/* With threads, the leader's link, whose fabric and domain the follower may share. */
static struct link *leader;

void link_init(uint64_t caps)
{
	static const enum fi_threading models[] = {FI_THREAD_UNSPEC,	 FI_THREAD_SAFE,
						   FI_THREAD_FID,	 FI_THREAD_ENDPOINT,
						   FI_THREAD_COMPLETION, FI_THREAD_DOMAIN};
	int model = OPTION_CHOICE("threads", "none", "safe", "fid", "endpoint", "completion", "domain");
	threads = !option_number("processes", 0) && model;
	wait = OPTION_CHOICE("wait", "spin", "sread", "fd");
	names = shared_memory(2 * sizeof(*names));

	hints = fi_allocinfo();
	hints->caps = caps;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = OPTION_CHOICE("ep", "rdm", "msg") ? FI_EP_MSG : FI_EP_RDM;
	if (hints->ep_attr->type == FI_EP_MSG)
		hints->caps &= ~FI_DIRECTED_RECV;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = models[model];
	if (OPTION_CHOICE("progress", "default", "auto"))
		hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->rx_attr->size = option_number("rx_size", 0);
	hints->fabric_attr->prov_name = strdup(option_text("provider", "tcp"));
}

bool link_uses_threads(void)
{
	return threads;
}

static bool shares_domain(const struct link *link)
{
	/* FI_THREAD_DOMAIN lets two threads run in parallel only in separate domains. */
	return threads && link->side == FOLLOWER &&
	       hints->domain_attr->threading != FI_THREAD_DOMAIN;
}

void link_open_fabric(struct link *link, enum side side)
{
	*link = (struct link){.side = side, .peer = FI_ADDR_UNSPEC};
	struct fi_info *found;
	CHECK(fi_getinfo(FI_VERSION(2, 1), pair_address(side), NULL, FI_SOURCE, hints, &found));
	/* "tcp" also admits "tcp;ofi_rxm". */
	while (found && strcmp(found->fabric_attr->prov_name, hints->fabric_attr->prov_name))
		found = found->next;
	if (!found)
		fail("no entry of provider %s", hints->fabric_attr->prov_name);
	link->info = found;
	printf("provider %s %u %u.%u\n", found->fabric_attr->prov_name,
	       FI_MAJOR(found->fabric_attr->prov_version), FI_MAJOR(fi_version()),
	       FI_MINOR(fi_version()));
	CHECK(fi_fabric(found->fabric_attr, &link->fabric, NULL));
}

void link_open_queue(struct link *link)
{
	static const enum fi_wait_obj objects[] = {FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD};
	if (link->queue_count && wait != WAIT_SPIN)
		fail("several queues need wait=spin");
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = objects[wait]};
	CHECK(fi_cq_open(link->domain, &attr, &link->cq, NULL));
	if (wait == WAIT_FD)
		CHECK(fi_control(&link->cq->fid, FI_GETWAIT, &link->wait_fd));
	link->queues[link->queue_count++] = link->cq;
}

void link_abandon_queues(struct link *link)
{
	link->queue_count = 0;
	link_open_queue(link);
	link_open_endpoint(link);
}

void link_open_domain(struct link *link)
{
	if (shares_domain(link)) {
		link->fabric = leader->fabric;
		link->domain = leader->domain;
	} else {
		CHECK(fi_domain(link->fabric, link->info, &link->domain, NULL));
	}
	link_open_queue(link);
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	if (link->info->ep_attr->type == FI_EP_RDM)
		CHECK(fi_av_open(link->domain, &av_attr, &link->av, NULL));
}

void link_close_domain(struct link *link)
{
	CHECK(fi_close(&link->av->fid));
	while (link->queue_count)
		CHECK(fi_close(&link->queues[--link->queue_count]->fid));
	CHECK(fi_close(&link->domain->fid));
}

static struct fid_ep *open_endpoint(struct link *link, struct fi_info *info, struct fid *peers)
{
	struct fid_ep *ep;
	CHECK(fi_endpoint(link->domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, peers, 0));
	CHECK(fi_ep_bind(ep, &link->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(ep));
	return ep;
}

struct fid_ep *link_open_endpoint(struct link *link)
{
	return open_endpoint(link, link->info, &link->av->fid);
}

void link_name(struct fid *endpoint, struct name *name)
{
	size_t length = sizeof(name->bytes);
	CHECK(fi_getname(endpoint, name->bytes, &length));
}

const struct name *link_published_name(enum side side)
{
	return &names[side];
}

fi_addr_t link_insert(struct link *link, const struct name *name)
{
	fi_addr_t address;
	if (fi_av_insert(link->av, name->bytes, 1, &address, 0, NULL) != 1)
		fail("fi_av_insert failed");
	return address;
}

static struct fi_info *await_event(struct link *link, uint32_t expected)
{
	union {
		struct fi_eq_cm_entry entry;
		char with_data[512];
	} buffer;
	uint32_t event;
	CHECK(fi_eq_sread(link->eq, &event, &buffer, sizeof(buffer), -1, 0));
	if (event != expected)
		fail("unexpected connection event %u", event);
	return buffer.entry.info;
}

static void connect_msg(struct link *link)
{
	struct fi_eq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	CHECK(fi_eq_open(link->fabric, &attr, &link->eq, NULL));
	if (link->side == FOLLOWER) {
		struct fid_pep *listener;
		CHECK(fi_passive_ep(link->fabric, link->info, &listener, NULL));
		CHECK(fi_pep_bind(listener, &link->eq->fid, 0));
		CHECK(fi_listen(listener));
		link_name(&listener->fid, &names[FOLLOWER]);
		pair_barrier(link->side, NULL, NULL);
		link->ep = open_endpoint(link, await_event(link, FI_CONNREQ), &link->eq->fid);
		CHECK(fi_accept(link->ep, NULL, 0));
	} else {
		link->ep = open_endpoint(link, link->info, &link->eq->fid);
		pair_barrier(link->side, NULL, NULL);
		CHECK(fi_connect(link->ep, names[FOLLOWER].bytes, NULL, 0));
	}
	await_event(link, FI_CONNECTED);
}

void link_connect(struct link *link)
{
	/* The sides take turns, since threads may share the domain. */
	for (enum side turn = LEADER; turn <= FOLLOWER; turn++) {
		if (link->side == turn) {
			if (turn == LEADER)
				leader = link;
			link_open_domain(link);
			if (link->av) {
				link->ep = link_open_endpoint(link);
				link_name(&link->ep->fid, &names[turn]);
			}
		}
		pair_barrier(link->side, NULL, NULL);
	}
	if (link->av)
		link->peer = link_insert(link, &names[!link->side]);
	else
		connect_msg(link);
	pair_barrier(link->side, NULL, NULL);
}

static bool read_queue(struct link *link, bool block)
{
	struct fi_cq_tagged_entry entries[CQ_BATCH];
	if (++link->next_queue >= link->queue_count)
		link->next_queue = 0;
	struct fid_cq *cq = link->queues[link->next_queue];
	ssize_t count = block ? fi_cq_sread(cq, entries, CQ_BATCH, NULL, -1)
			      : fi_cq_read(cq, entries, CQ_BATCH);
	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry error = {0};
		CHECK(fi_cq_readerr(cq, &error, 0));
		fail("an operation failed: %s", fi_strerror(error.err));
	}
	CHECK(count);
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_RECV) {
			link->receives++;
			link->received_bytes += entries[i].len;
		} else {
			link->transmits++;
		}
	}
	return true;
}

void link_poll(void *link)
{
	read_queue(link, false);
}

void link_await(struct link *link, long transmits, long receives)
{
	struct fid *queue = &link->cq->fid;
	while (link->transmits < transmits || link->receives < receives) {
		if (!read_queue(link, wait == WAIT_SREAD) && wait == WAIT_FD &&
		    fi_trywait(link->fabric, &queue, 1) == FI_SUCCESS)
			poll(&(struct pollfd){.fd = link->wait_fd, .events = POLLIN}, 1, -1);
	}
	link->transmits -= transmits;
	link->receives -= receives;
}

void link_greet(struct link *link, struct fid_ep *ep, fi_addr_t peer, bool first)
{
	uint64_t in, out = 0;
	POST(link, fi_trecv(ep, &in, sizeof(in), NULL, peer, GREETING_TAG, 0, &in));
	if (!first)
		link_await(link, 0, 1);
	POST(link, fi_tsend(ep, &out, sizeof(out), NULL, peer, GREETING_TAG, &out));
	link_await(link, 1, first);
	link->received_bytes -= sizeof(in);
}

void link_barrier(struct link *link)
{
	pair_barrier(link->side, link_poll, link);
}
