/* Opening, connecting and leaving. */
#include "side.h"

#include <dlfcn.h>
#include <limits.h>

#include <rdma/fi_cm.h>

#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define COMMON_ORDER                                                                       \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW | FI_ORDER_SAS)
#define CLOSE(object) OK((object) ? fi_close(&(object)->fid) : 0)

void load_providers(void)
{
	struct fi_info *info;

	if (fi_getinfo(API_VERSION, "127.0.0.1", NULL, FI_SOURCE, NULL, &info))
		die("libfabric has no tcp provider");
	fi_freeinfo(info);
}

static void query(void)
{
	const struct program *program = me.program;
	uint64_t order = COMMON_ORDER | (program->extended ? FI_ORDER_WAR | FI_ORDER_SAR : 0);
	struct fi_info *hints = fi_allocinfo();

	hints->fabric_attr->prov_name = strdup("tcp");
	hints->ep_attr->type = program->type;
	hints->caps = FI_MSG | FI_RMA;
	if (program->type == FI_EP_RDM)
		hints->caps |= FI_TAGGED | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
	if (program->extended) {
		hints->caps |= FI_TAGGED | FI_MULTI_RECV | FI_ATOMIC | FI_FENCE | FI_RMA_EVENT;
		hints->ep_attr->max_order_war_size = ORDERED_READ;
	}
	if (program->asks_for_order)
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = order;
	hints->tx_attr->op_flags = me.script->op_flags;
	hints->tx_attr->inject_size = INJECT_SIZE;
	hints->domain_attr->threading = program->threading;
	hints->domain_attr->data_progress = program->auto_progress ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	hints->domain_attr->cq_data_size = sizeof(uint64_t);
	OK(fi_getinfo(API_VERSION, "127.0.0.1", "0", FI_SOURCE, hints, &me.info));
	fi_freeinfo(hints);
	if (order & ~me.info->tx_attr->msg_order || me.info->ep_attr->max_order_raw_size != SIZE_MAX ||
	    me.info->ep_attr->max_order_waw_size != SIZE_MAX)
		FAULT("call", "fi_getinfo advertises less order than the program relies on");
}

/* libfabric falls back to its own provider without a word, so see whose code serves the fabric. */
static void prove_provider(void)
{
	const char *wanted = libraries[me.seat->provider];
	char path[PATH_MAX] = "";
	Dl_info symbol;

	if (!dladdr(me.fabric->ops->domain, &symbol) || !realpath(symbol.dli_fname, path) ||
	    strcmp(path, wanted) || strcmp(me.info->fabric_attr->prov_name, "tcp"))
		FAULT("wrong-provider", "%s of %s answered, not tcp of %s", me.info->fabric_attr->prov_name, path, wanted);
}

static void open_endpoint(struct fi_info *info)
{
	static const uint64_t counted[COUNTERS] = { FI_SEND, FI_WRITE, FI_READ, FI_RECV, FI_REMOTE_WRITE, FI_REMOTE_READ };
	const struct script *script = me.script;

	OK(fi_endpoint(me.domain, info, &me.ep, NULL));
	OK(fi_ep_bind(me.ep, me.av ? &me.av->fid : &me.eq->fid, 0));
	OK(fi_ep_bind(me.ep, &me.cqs[0]->fid, FI_RECV | (script->rx_selective ? FI_SELECTIVE_COMPLETION : 0)));
	OK(fi_ep_bind(me.ep, &me.cqs[!script->one_cq]->fid,
		      FI_TRANSMIT | (script->tx_selective ? FI_SELECTIVE_COMPLETION : 0)));
	for (int i = 0; i < script->counters; i++)
		OK(fi_ep_bind(me.ep, &me.counters[i]->fid, counted[i]));
	if (me.info->caps & FI_MULTI_RECV)
		OK(fi_setopt(&me.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ MIN_MULTI_RECV },
			     sizeof(size_t)));
	OK(fi_enable(me.ep));
}

static void publish_name(fid_t fid)
{
	OK(fi_getname(fid, me.seat->name, &(size_t){ sizeof me.seat->name }));
	me.seat->named = true;
	beat();
}

static void await_name(void)
{
	while (!me.other->named)
		turn(false);
}

void read_events(void)
{
	struct { struct fi_eq_cm_entry entry; char data[256]; } event;
	struct fi_eq_err_entry error = { 0 };
	uint32_t type;
	ssize_t result = fi_eq_read(me.eq, &type, &event, sizeof event, 0);

	if (result == -FI_EAGAIN)
		return;
	if (result < 0) {
		fi_eq_readerr(me.eq, &error, 0);
		FAULT("error", "the EQ reports: %s", fi_strerror(error.err ?: -result));
	}
	if (type == FI_CONNREQ && !me.ep) {
		event.entry.info->tx_attr->op_flags = me.script->op_flags;
		open_endpoint(event.entry.info);
		OK(fi_accept(me.ep, NULL, 0));
		fi_freeinfo(event.entry.info);
	} else if (type == FI_CONNECTED && !me.connected) {
		me.connected = true;
	} else if (type == FI_SHUTDOWN && me.other->leaving) {
		me.shut_down = true;
	} else {
		FAULT("event", "event %u is not due", type);
	}
	beat();
}

static void join_rdm(void)
{
	OK(fi_av_open(me.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &me.av, NULL));
	open_endpoint(me.info);
	publish_name(&me.ep->fid);
	await_name();
	OK(fi_av_insert(me.av, me.other->name, 1, &me.peer, 0, NULL) - 1);
}

static void join_msg(void)
{
	OK(fi_eq_open(me.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &me.eq, NULL));
	if (me.index) {
		open_endpoint(me.info);
		await_name();
		OK(fi_connect(me.ep, me.other->name, NULL, 0));
	} else {
		OK(fi_passive_ep(me.fabric, me.info, &me.pep, NULL));
		OK(fi_pep_bind(me.pep, &me.eq->fid, 0));
		OK(fi_listen(me.pep));
		publish_name(&me.pep->fid);
	}
	UNTIL(me.connected);
}

void open_objects(void)
{
	static const enum fi_wait_obj waits[] = { FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = waits[me.script->waiting] };

	query();
	OK(fi_fabric(me.info->fabric_attr, &me.fabric, NULL));
	prove_provider();
	OK(fi_domain(me.fabric, me.info, &me.domain, NULL));
	for (int i = 0; i < 2 - me.script->one_cq; i++)
		OK(fi_cq_open(me.domain, &cq, &me.cqs[i], NULL));
	for (int i = 0; i < me.script->counters; i++)
		OK(fi_cntr_open(me.domain, &(struct fi_cntr_attr){ .events = FI_CNTR_EVENTS_COMP },
				&me.counters[i], NULL));
	OK(fi_mr_reg(me.domain, me.region, me.script->region_size,
		     FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &me.mr, NULL));
	if (me.program->type == FI_EP_RDM)
		join_rdm();
	else
		join_msg();
}

/* Closing the endpoint gives back the buffers of all that was under way. */
static void close_objects(void)
{
	CLOSE(me.ep);
	CLOSE(me.mr);
	unmap_buffers();
	CLOSE(me.pep);
	CLOSE(me.av);
	for (int i = 0; i < COUNTERS; i++)
		CLOSE(me.counters[i]);
	CLOSE(me.cqs[0]);
	CLOSE(me.cqs[1]);
	CLOSE(me.domain);
	CLOSE(me.eq);
	CLOSE(me.fabric);
	fi_freeinfo(me.info);
	/* Stale pointers would hide leaks from LeakSanitizer. */
	me = (struct side){ .seat = me.seat };
}

void leave(void)
{
	enum exit_path path = me.script->exit_path;

	me.seat->leaving = true;
	beat();
	if (path == SHUTDOWN) {
		int result = fi_shutdown(me.ep, 0);

		if (result && !me.other->leaving)
			FAULT("call", "fi_shutdown gave %s", fi_strerror(-result));
	}
	if (path == EXIT_UNMAPPED)
		unmap_buffers();
	else if (path != EXIT)
		close_objects();
	me.seat->finished = true;
	exit(0);
}

/* The leaks of the other providers are not the subject here. */
int __lsan_is_turned_off(void)
{
	return !me.seat || me.seat->provider != OURS;
}
