/* The calls, hints and API versions with which Mercury's na_ofi plug-in, and so DAOS, uses the
 * provider: RPCs into multi-receive buffers, tagged responses and bulk transfers. */
#include "transfer.h"

#include <poll.h>

#define CLIENTS 3
#define CALLS 20
#define BULK (160 * KIB)

/* The sender's address travels in the payload, because FI_SOURCE is not asked for. */
struct request {
	struct sockaddr_in origin;
	uint64_t key, pad[60];
	bool last;
};

/* Mercury first asks whether the provider is there at all, with no address, sizes or threading. */
static void check_protocol(uint32_t version, const struct fi_info *hints)
{
	struct fi_info *info;

	OK(fi_getinfo(version, NULL, NULL, 0, hints, &info));
	check_provider(info);
	fi_freeinfo(info);
}

static void open_class(struct node *n, uint32_t version, enum fi_threading threading, size_t tx_size)
{
	struct fi_cq_attr cq = { .size = 131072, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD,
				 .flags = FI_AFFINITY };
	const uint64_t unwelcome = FI_SOURCE_ERR | FI_AV_USER_ID;
	const union address source = address_of("127.0.0.1", 0);
	struct fi_info *hints = fi_allocinfo();
	size_t least = 0, len = sizeof least;

	hints->fabric_attr->prov_name = strdup("tcp");
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV;
	hints->mode = FI_ASYNC_IOV | FI_CONTEXT;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->protocol = FI_PROTO_XNET;
	hints->tx_attr->op_flags = FI_INJECT_COMPLETE;
	*hints->domain_attr = (struct fi_domain_attr){
		.control_progress = FI_PROGRESS_MANUAL, .data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL | FI_MR_ENDPOINT,
	};
	check_protocol(version, hints);
	hints->addr_format = FI_SOCKADDR_IN;
	hints->tx_attr->size = tx_size;
	hints->rx_attr->size = 512;
	hints->domain_attr->threading = threading;
	hints->src_addr = memcpy(malloc(sizeof source.in), &source, sizeof source.in);
	hints->src_addrlen = sizeof source.in;
	*n = (struct node){ 0 };
	OK(fi_getinfo(version, NULL, NULL, 0, hints, &n->info));
	fi_freeinfo(hints);
	check_provider(n->info);
	CHECK(!strcmp(n->info->domain_attr->name, "lo") && n->info->addr_format == FI_SOCKADDR_IN);
	CHECK(n->info->src_addrlen == sizeof(struct sockaddr_in) && !(n->info->caps & unwelcome));
	CHECK(n->info->domain_attr->mr_key_size <= 8 && !n->info->domain_attr->mr_mode);
	CHECK(n->info->domain_attr->cq_data_size >= 4);
	CHECK(n->info->tx_attr->size >= tx_size && n->info->rx_attr->size >= 512);

	n->info->domain_attr->tclass = FI_TC_BEST_EFFORT;
	OK(fi_fabric(n->info->fabric_attr, &n->fabric, NULL));
	OK(fi_domain(n->fabric, n->info, &n->domain, NULL));
	OK(fi_av_open(n->domain, &(struct fi_av_attr){ .type = FI_AV_UNSPEC }, &n->av, NULL));
	OK(fi_cq_open(n->domain, &cq, &n->rxcq, NULL));
	OK(fi_endpoint(n->domain, n->info, &n->ep, NULL));
	OK(fi_ep_bind(n->ep, &n->rxcq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(n->ep, &n->av->fid, 0));
	OK(fi_getopt(&n->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &len));
	least = sizeof(struct request);
	OK(fi_setopt(&n->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, len));
	OK(fi_enable(n->ep));
}

static void close_class(struct node *n)
{
	CLOSE(n->ep);
	CLOSE(n->rxcq);
	CLOSE(n->av);
	CLOSE(n->domain);
	CLOSE(n->fabric);
	fi_freeinfo(n->info);
}

/* Mercury's progress: it sleeps on the descriptor whenever fi_trywait allows. */
static struct completion progress(struct node *n)
{
	struct pollfd wait = { .events = POLLIN };
	struct fid *fid = &n->rxcq->fid;
	struct completion done;

	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	while (!cq_poll(n->rxcq, &done)) {
		if (!fi_trywait(n->fabric, &fid, 1))
			CHECK_EQ(poll(&wait, 1, -1), 1);
	}
	CHECK(done.flags & (FI_SEND | FI_RECV | FI_RMA));
	return done;
}

static void submit(struct node *n, fi_addr_t peer, const struct transfer *what)
{
	ssize_t ret;

	while ((ret = transfer(n->ep, peer, what)) == -FI_EAGAIN)
		fi_cq_read(n->rxcq, NULL, 0);
	OK(ret);
}

/* Each call has the server invert a registered buffer. */
static void client(struct peer *parent)
{
	static uint8_t bulk[BULK];
	struct fi_mr_attr region = { .mr_iov = &(struct iovec){ bulk, BULK }, .iov_count = 1,
				     .access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE };
	struct request request = { 0 };
	union address server;
	struct node n;

	open_class(&n, parent->arg, FI_THREAD_DOMAIN, 512);
	request.origin = node_name(&n).in;
	peer_get(parent, &server, sizeof server);
	for (uint64_t tag = 1; tag <= CALLS; tag++) {
		fi_addr_t address = node_insert(&n, &server);
		uint64_t response = 0;
		struct fid_mr *mr;

		request.key = (uint64_t)getpid() << 32 | tag;
		request.last = tag == CALLS;
		fill(bulk, BULK, request.key);
		region.requested_key = request.key;
		OK(fi_mr_regattr(n.domain, &region, 0, &mr));
		submit(&n, address, TRANSFER(TRECV, &response, 8, .tag = tag, .form = BY_PLAIN));
		submit(&n, address, TRANSFER(SEND, &request, sizeof request, .data = tag, .form = BY_DATA));
		CHECK(!progress(&n).err && !progress(&n).err && response == request.key);
		CLOSE(mr);
		for (size_t i = 0; i < BULK; i++)
			bulk[i] = ~bulk[i];
		CHECK(filled(bulk, BULK, request.key));
		OK(fi_av_remove(n.av, &address, 1, 0));
	}
	close_class(&n);
}

/* One RPC at the server: pull, push, respond. */
struct call {
	enum verb step;
	struct request request;
	fi_addr_t origin;
	uint64_t tag;
	uint8_t bulk[BULK];
};

static void advance(struct node *n, struct call *call)
{
	bool bulk = call->step != TSEND;

	for (size_t i = 0; call->step == WRITE && i < BULK; i++)
		call->bulk[i] = ~call->bulk[i];
	submit(n, call->origin,
	       TRANSFER(call->step, bulk ? (void *)call->bulk : &call->request.key, bulk ? BULK : 8, .context = call,
			.key = call->request.key, .tag = call->tag, .form = bulk ? BY_MSG : BY_PLAIN,
			.flags = FI_COMPLETION | (call->step == WRITE ? FI_DELIVERY_COMPLETE : 0)));
}

static void serve(uint32_t version)
{
	static struct request buffers[2][7];
	struct peer clients[CLIENTS];
	int finished = 0, served = 0, released = 0;
	union address name;
	struct node n;

	open_class(&n, version, FI_THREAD_SAFE, 4096);
	name = node_name(&n);
	node_insert(&n, &name);
	for (int i = 0; i < 2; i++)
		submit(&n, FI_ADDR_UNSPEC, TRANSFER(RECV, buffers[i], sizeof buffers[i], .flags = FI_MULTI_RECV));
	for (int i = 0; i < CLIENTS; i++) {
		clients[i] = peer_start(client, .arg = version);
		peer_put(&clients[i], &name, sizeof name);
	}
	while (finished < CLIENTS) {
		struct completion done = progress(&n);
		struct call *call = done.context;

		OK(done.err);
		if (done.flags & FI_RECV) {
			CHECK(done.len == sizeof call->request && done.flags & FI_REMOTE_CQ_DATA);
			call = malloc(sizeof *call);
			call->step = READ;
			call->request = *(struct request *)done.buf;
			call->tag = done.data;
			CHECK_EQ(fi_av_insert(n.av, &call->request.origin, 1, &call->origin, 0, NULL), 1);
			if (done.flags & FI_MULTI_RECV && ++released)
				submit(&n, FI_ADDR_UNSPEC, TRANSFER(RECV, done.context, sizeof *buffers, .flags = FI_MULTI_RECV));
		} else if (call->step != TSEND) {
			call->step = call->step == READ ? WRITE : TSEND;
		} else {
			OK(fi_av_remove(n.av, &call->origin, 1, 0));
			finished += call->request.last;
			served++;
			free(call);
			continue;
		}
		advance(&n, call);
	}
	CHECK(served == CLIENTS * CALLS && released == served / (int)COUNT(*buffers));

	/* One buffer is partly used and the other not at all. */
	for (int i = 0; i < 2; i++) {
		struct completion done;

		OK(fi_cancel(&n.ep->fid, buffers[i]));
		done = progress(&n);
		CHECK(done.context == buffers[i] && done.err == FI_ECANCELED && done.flags & FI_MULTI_RECV);
	}
	for (int i = 0; i < CLIENTS; i++)
		peer_finish(&clients[i]);
	close_class(&n);
}

TEST(rpcs_with_bulk_transfers, .timeout = 60)
{
	static const uint32_t versions[] = { FI_VERSION(1, 9), FI_VERSION(1, 13), FI_VERSION(1, 20) };

	for (size_t i = 0; i < COUNT(versions) && versions[i] <= API_VERSION; i++)
		serve(versions[i]);
}

TEST(an_rpc_to_itself, .timeout = 60)
{
	uint64_t sent = 5, got = 0;
	union address name;
	struct node n;

	open_class(&n, FI_VERSION(1, 13), FI_THREAD_SAFE, 512);
	name = node_name(&n);
	n.peer = node_insert(&n, &name);
	submit(&n, n.peer, TRANSFER(TSEND, &sent, 8, .form = BY_PLAIN));
	submit(&n, n.peer, TRANSFER(TRECV, &got, 8));
	CHECK(!progress(&n).err && !progress(&n).err && got == 5);
	close_class(&n);
}

static void idle_server(struct peer *parent)
{
	static char region[16 * MIB];
	union address name;
	struct node n;

	open_class(&n, FI_VERSION(1, 13), FI_THREAD_SAFE, 512);
	node_mr(&n, region, sizeof region, 0);
	name = node_name(&n);
	peer_put(parent, &name, sizeof name);
	submit(&n, FI_ADDR_UNSPEC, TRANSFER(RECV, region, 8));
	progress(&n);
	peer_barrier(parent);
}

/* Any other error would be taken for a fault of the protocol, not of the peer. */
static bool unreachable(int err)
{
	return err == ECONNREFUSED || err == ECONNRESET || err == ECONNABORTED || err == ENOTCONN ||
	       err == ESHUTDOWN || err == EHOSTDOWN || err == EHOSTUNREACH || err == ENETDOWN || err == ENETUNREACH;
}

TEST(timed_out_operations_are_cancelled_and_the_server_dies, .timeout = 60)
{
	static const enum verb verbs[] = { READ, WRITE, SEND, TSEND, TRECV };
	static char bulk[16 * MIB];
	struct peer server = peer_start(idle_server);
	struct completion done;
	union address name;
	unsigned ended = 0;
	struct node n;

	setenv("FI_TCP_CONNECT_TIMEOUT", "100", 1);
	open_class(&n, FI_VERSION(1, 13), FI_THREAD_SAFE, 512);
	peer_get(&server, &name, sizeof name);
	n.peer = node_insert(&n, &name);
	submit(&n, n.peer, TRANSFER(SEND, bulk, 8, .flags = FI_DELIVERY_COMPLETE));
	OK(progress(&n).err);
	peer_await(&server);

	for (size_t i = 0; i < COUNT(verbs); i++)
		submit(&n, n.peer, TRANSFER(verbs[i], bulk, sizeof bulk, .context = CTX(1 << i)));
	for (size_t i = 0; i < COUNT(verbs); i++)
		OK(fi_cancel(&n.ep->fid, CTX(1 << i)));
	peer_kill(&server);
	for (size_t i = 0; i < COUNT(verbs); i++) {
		done = progress(&n);
		CHECK(done.err == FI_ECANCELED || unreachable(done.err));
		ended += (uintptr_t)done.context;
	}
	CHECK_EQ(ended, (1 << COUNT(verbs)) - 1);

	submit(&n, n.peer, TRANSFER(SEND, bulk, 8));
	CHECK(unreachable(progress(&n).err) && !cq_poll(n.rxcq, &done));
	close_class(&n);
}
