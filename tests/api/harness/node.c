/* Opening and closing the usual set of objects. */
#include "internal.h"

#include <arpa/inet.h>
#include <link.h>

struct node *open_nodes;

void use_c_provider(void)
{
	setenv("TEST_PROVIDER", "c", 1);
	setenv("FI_PROVIDER_PATH", "/nonexistent", 1);
}

void use_release(void)
{
	const char *dir = getenv("TEST_RELEASE_PATH");
	char path[4096];

	if (!dir || !*dir)
		FAIL("there is no build of the release; ci/release says why");
	snprintf(path, sizeof path, "@%s", dir);
	setenv("TEST_PROVIDER", "release", 1);
	setenv("FI_PROVIDER_PATH", path, 1);
}

/* Two builds may report one version, so only the file tells them apart. */
static int refuse_other_builds(struct dl_phdr_info *object, size_t size, void *dir)
{
	const char *file = strstr(object->dlpi_name, "/libtcp_fi.so");
	size_t len = strlen(dir);

	(void)size;
	if (file && (file != object->dlpi_name + len || strncmp(object->dlpi_name, dir, len)))
		FAIL("wrong provider: %s is loaded, not the release", object->dlpi_name);
	return 0;
}

void check_provider(const struct fi_info *info)
{
	const char *wanted = getenv("TEST_PROVIDER"), *name = info->fabric_attr->prov_name;
	uint32_t major = FI_MAJOR(info->fabric_attr->prov_version), host = fi_version();
	bool c = wanted && !strcmp(wanted, "c");

	if (strcmp(name, "tcp") || (c ? major != FI_MAJOR(host) * 100 + FI_MINOR(host) : major < 1000))
		FAIL("wrong provider: %s %u answered, not the %s one", name, major, c ? "C" : "Rust");
	if (wanted && !strcmp(wanted, "release"))
		dl_iterate_phdr(refuse_other_builds, getenv("TEST_RELEASE_PATH"));
}

struct fi_info *hints_new(enum fi_ep_type type, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->fabric_attr->prov_name = strdup("tcp");
	hints->ep_attr->type = type;
	hints->caps = caps | FI_MSG | FI_RMA;
	if (type == FI_EP_RDM)
		hints->caps |= FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;
	return hints;
}

union address address_of(const char *host, int port)
{
	union address address = { .in6 = { .sin6_port = htons(port) } };

	if (strchr(host, ':')) {
		address.sa.sa_family = AF_INET6;
		CHECK(inet_pton(AF_INET6, host, &address.in6.sin6_addr) == 1);
	} else {
		address.sa.sa_family = AF_INET;
		CHECK(inet_pton(AF_INET, host, &address.in.sin_addr) == 1);
	}
	return address;
}

int address_port(const union address *address)
{
	return ntohs(address->in.sin_port);
}

static struct fi_info *query(const struct node_opts *opts)
{
	struct fi_info *info, *hints = opts->hints ? fi_dupinfo(opts->hints)
						   : hints_new(opts->type ?: FI_EP_RDM, opts->caps);
	char port[8];

	if (opts->auto_progress)
		hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	if (opts->threading)
		hints->domain_attr->threading = opts->threading;
	if (opts->auth_key) {
		hints->domain_attr->auth_key = (uint8_t *)strdup(opts->auth_key);
		hints->domain_attr->auth_key_size = strlen(opts->auth_key);
	}
	snprintf(port, sizeof port, "%d", opts->port);
	OK(fi_getinfo(opts->version ?: API_VERSION, opts->host ?: "127.0.0.1", port, FI_SOURCE,
		      hints, &info));
	fi_freeinfo(hints);
	check_provider(info);
	return info;
}

void node_open(struct node *node, const struct node_opts *opts)
{
	struct fi_cq_attr cq = { .format = opts->format ?: FI_CQ_FORMAT_TAGGED,
				 .wait_obj = opts->wait, .size = opts->cq_size };
	struct fi_cntr_attr cntr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = opts->wait };

	*node = (struct node){ .opts = *opts, .info = query(opts), .next = open_nodes };
	OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	OK(fi_cq_open(node->domain, &cq, &node->txcq, NULL));
	OK(fi_cq_open(node->domain, &cq, &node->rxcq, NULL));
	if (opts->counters) {
		OK(fi_cntr_open(node->domain, &cntr, &node->txcntr, NULL));
		OK(fi_cntr_open(node->domain, &cntr, &node->rxcntr, NULL));
	}
	if (node->info->ep_attr->type == FI_EP_MSG) {
		OK(fi_eq_open(node->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC },
			      &node->eq, NULL));
	} else {
		OK(fi_av_open(node->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &node->av,
			      NULL));
		node_endpoint(node, node->info);
	}
	open_nodes = node;
}

void node_endpoint(struct node *node, struct fi_info *info)
{
	OK(fi_endpoint(node->domain, info, &node->ep, NULL));
	OK(fi_ep_bind(node->ep, node->av ? &node->av->fid : &node->eq->fid, 0));
	OK(fi_ep_bind(node->ep, &node->txcq->fid, FI_TRANSMIT | node->opts.cq_flags));
	OK(fi_ep_bind(node->ep, &node->rxcq->fid, FI_RECV | node->opts.cq_flags));
	if (node->txcntr) {
		OK(fi_ep_bind(node->ep, &node->txcntr->fid, FI_SEND | FI_READ | FI_WRITE));
		OK(fi_ep_bind(node->ep, &node->rxcntr->fid, FI_RECV));
	}
	if (!node->opts.no_enable)
		OK(fi_enable(node->ep));
}

void node_listen(struct node *node)
{
	OK(fi_passive_ep(node->fabric, node->info, &node->pep, NULL));
	OK(fi_pep_bind(node->pep, &node->eq->fid, 0));
	OK(fi_listen(node->pep));
}

void node_connect(struct node *node, const union address *address)
{
	if (!node->ep)
		node_endpoint(node, node->info);
	OK(fi_connect(node->ep, address, NULL, 0));
}

void node_accept(struct node *node)
{
	struct event request = expect_event(node->eq, FI_CONNREQ);

	node_endpoint(node, request.info);
	OK(fi_accept(node->ep, NULL, 0));
	fi_freeinfo(request.info);
}

union address node_name(struct node *node)
{
	union address address = { .in6 = { 0 } };
	size_t len = sizeof address;

	OK(fi_getname(node->pep ? &node->pep->fid : &node->ep->fid, &address, &len));
	return address;
}

fi_addr_t node_insert(struct node *node, const union address *address)
{
	fi_addr_t index;

	CHECK_EQ(fi_av_insert(node->av, address, 1, &index, 0, NULL), 1);
	return index;
}

struct fid_mr *node_mr(struct node *node, void *buf, size_t len, uint64_t key)
{
	const uint64_t all = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

	for (size_t i = 0; i < COUNT(node->mr); i++) {
		if (!node->mr[i]) {
			OK(fi_mr_reg(node->domain, buf, len, all, 0, key, 0, &node->mr[i], NULL));
			return node->mr[i];
		}
	}
	FAIL("too many regions for one node");
}

void node_close(struct node *node)
{
	struct node **link = &open_nodes;

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;

	CLOSE(node->ep);
	CLOSE(node->pep);
	for (size_t i = 0; i < COUNT(node->mr); i++)
		CLOSE(node->mr[i]);
	CLOSE(node->txcntr);
	CLOSE(node->rxcntr);
	CLOSE(node->txcq);
	CLOSE(node->rxcq);
	CLOSE(node->av);
	CLOSE(node->domain);
	CLOSE(node->eq);
	CLOSE(node->fabric);
	fi_freeinfo(node->info);
	node->info = NULL;
}

void pair_join(struct node *a, struct node *b)
{
	union address name;

	if (a->av) {
		name = node_name(b);
		a->peer = node_insert(a, &name);
		name = node_name(a);
		b->peer = node_insert(b, &name);
		return;
	}
	if (!b->pep)
		node_listen(b);
	name = node_name(b);
	node_connect(a, &name);
	node_accept(b);
	expect_event(b->eq, FI_CONNECTED);
	expect_event(a->eq, FI_CONNECTED);
}

void pair_open(struct node *a, struct node *b, const struct node_opts *opts)
{
	node_open(a, opts);
	node_open(b, opts);
	pair_join(a, b);
}

void pair_close(struct node *a, struct node *b)
{
	node_close(a);
	node_close(b);
}

void expect_denial(struct node *from, void *context)
{
	if (from->eq)
		expect_event_err(from->eq, FI_EACCES);
	else
		expect_err(from->txcq, context, FI_EACCES);
}
