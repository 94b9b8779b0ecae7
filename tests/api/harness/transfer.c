#include "transfer.h"

#define PIECES 4

/* Uneven pieces, one of them empty. */
static void split(const struct transfer *t, struct iovec *iov)
{
	const size_t ends[PIECES] = { t->len / 7, t->len / 7, t->len / 2, t->len };

	for (size_t i = 0, at = 0; i < PIECES; at = ends[i++])
		iov[i] = (struct iovec){ (char *)t->buf + at, ends[i] - at };
}

static ssize_t by_msg(struct fid_ep *ep, fi_addr_t peer, const struct transfer *t, void *context)
{
	struct iovec iov = { t->buf, t->len };
	struct fi_ioc ioc = { t->buf, t->len / 8 };
	struct fi_rma_iov remote = { t->offset, t->len, t->key };
	struct fi_rma_ioc words = { t->offset, t->len / 8, t->key };
	size_t count = t->buf != NULL;
	struct fi_msg msg = { &iov, NULL, count, peer, context, t->data };
	struct fi_msg_tagged tagged = { &iov, NULL, count, peer, t->tag, t->ignore, context, t->data };
	struct fi_msg_rma rma = { &iov, NULL, count, peer, &remote, 1, context, t->data };
	struct fi_msg_atomic atomic = { &ioc, NULL, 1, peer, &words, 1, FI_UINT64,
					t->verb == ADD ? FI_SUM : FI_ATOMIC_READ, context, t->data };

	switch (t->verb) {
	case SEND: return fi_sendmsg(ep, &msg, t->flags);
	case TSEND: return fi_tsendmsg(ep, &tagged, t->flags);
	case WRITE: return fi_writemsg(ep, &rma, t->flags);
	case READ: return fi_readmsg(ep, &rma, t->flags);
	case ADD: return fi_atomicmsg(ep, &atomic, t->flags);
	case FETCH: return fi_fetch_atomicmsg(ep, &atomic, &ioc, NULL, 1, t->flags);
	case RECV: return fi_recvmsg(ep, &msg, t->flags);
	default: return fi_trecvmsg(ep, &tagged, t->flags);
	}
}

#define CALL(verb, form) ((verb) << 4 | (form))

ssize_t transfer(struct fid_ep *ep, fi_addr_t peer, const struct transfer *t)
{
	void *buf = t->buf, *context = t->context ?: buf;
	uint64_t tag = t->tag, data = t->data, at = t->offset, key = t->key;
	size_t len = t->len;
	struct iovec iov[PIECES];

	if (t->form == BY_MSG)
		return by_msg(ep, peer, t, context);
	split(t, iov);
	switch (CALL(t->verb, t->form)) {
	case CALL(SEND, BY_PLAIN): return fi_send(ep, buf, len, NULL, peer, context);
	case CALL(SEND, BY_VECTOR): return fi_sendv(ep, iov, NULL, PIECES, peer, context);
	case CALL(SEND, BY_DATA): return fi_senddata(ep, buf, len, NULL, data, peer, context);
	case CALL(SEND, BY_INJECT): return fi_inject(ep, buf, len, peer);
	case CALL(SEND, BY_INJECT_DATA): return fi_injectdata(ep, buf, len, data, peer);
	case CALL(TSEND, BY_PLAIN): return fi_tsend(ep, buf, len, NULL, peer, tag, context);
	case CALL(TSEND, BY_VECTOR): return fi_tsendv(ep, iov, NULL, PIECES, peer, tag, context);
	case CALL(TSEND, BY_DATA): return fi_tsenddata(ep, buf, len, NULL, data, peer, tag, context);
	case CALL(TSEND, BY_INJECT): return fi_tinject(ep, buf, len, peer, tag);
	case CALL(TSEND, BY_INJECT_DATA): return fi_tinjectdata(ep, buf, len, data, peer, tag);
	case CALL(WRITE, BY_PLAIN): return fi_write(ep, buf, len, NULL, peer, at, key, context);
	case CALL(WRITE, BY_VECTOR): return fi_writev(ep, iov, NULL, PIECES, peer, at, key, context);
	case CALL(WRITE, BY_DATA): return fi_writedata(ep, buf, len, NULL, data, peer, at, key, context);
	case CALL(WRITE, BY_INJECT): return fi_inject_write(ep, buf, len, peer, at, key);
	case CALL(WRITE, BY_INJECT_DATA): return fi_inject_writedata(ep, buf, len, data, peer, at, key);
	case CALL(READ, BY_PLAIN): return fi_read(ep, buf, len, NULL, peer, at, key, context);
	case CALL(READ, BY_VECTOR): return fi_readv(ep, iov, NULL, PIECES, peer, at, key, context);
	case CALL(ADD, BY_PLAIN):
		return fi_atomic(ep, buf, len / 8, NULL, peer, at, key, FI_UINT64, FI_SUM, context);
	case CALL(ADD, BY_INJECT):
		return fi_inject_atomic(ep, buf, len / 8, peer, at, key, FI_UINT64, FI_SUM);
	case CALL(FETCH, BY_PLAIN):
		return fi_fetch_atomic(ep, NULL, len / 8, NULL, buf, NULL, peer, at, key, FI_UINT64,
				       FI_ATOMIC_READ, context);
	case CALL(RECV, BY_PLAIN): return fi_recv(ep, buf, len, NULL, peer, context);
	case CALL(RECV, BY_VECTOR): return fi_recvv(ep, iov, NULL, PIECES, peer, context);
	case CALL(TRECV, BY_PLAIN): return fi_trecv(ep, buf, len, NULL, peer, tag, t->ignore, context);
	case CALL(TRECV, BY_VECTOR):
		return fi_trecvv(ep, iov, NULL, PIECES, peer, tag, t->ignore, context);
	}
	FAIL("verb %d has no form %d", t->verb, t->form);
}

uint64_t kind_of(enum verb verb)
{
	static const uint64_t kinds[] = {
		[SEND] = FI_MSG | FI_SEND,    [TSEND] = FI_TAGGED | FI_SEND,
		[WRITE] = FI_RMA | FI_WRITE,  [READ] = FI_RMA | FI_READ,
		[ADD] = FI_ATOMIC | FI_WRITE, [FETCH] = FI_ATOMIC | FI_READ,
		[RECV] = FI_MSG | FI_RECV,    [TRECV] = FI_TAGGED | FI_RECV,
	};

	return kinds[verb];
}

enum verb receive_for(enum verb send)
{
	return send == SEND ? RECV : TRECV;
}

void settle(struct node *from, struct node *to)
{
	const uint64_t tag = 0x5e771e5e771e5e77;
	char mark;

	post(to, TRECV, &mark, 0, .tag = tag, .flags = FI_COMPLETION);
	post(from, TSEND, &mark, 0, .tag = tag, .form = BY_INJECT);
	expect(to->rxcq, &mark);
}
