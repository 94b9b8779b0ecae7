/* The libfabric call behind each transfer and each receive. */
#include "side.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static ssize_t post_send(int index, const struct iovec *iov)
{
	const struct op *op = op_at(index);
	void *context = &me.ops[index], *buf = iov->iov_base;
	bool has_data = op->flags & FI_REMOTE_CQ_DATA;
	uint64_t data = data_of(index);

	switch (op->form) {
	case BY_PLAIN:
		return has_data ? fi_senddata(me.ep, buf, op->len, NULL, data, me.peer, context)
				: fi_send(me.ep, buf, op->len, NULL, me.peer, context);
	case BY_VECTOR:
		return fi_sendv(me.ep, iov, NULL, op->pieces, me.peer, context);
	case BY_INJECT:
		return has_data ? fi_injectdata(me.ep, buf, op->len, data, me.peer)
				: fi_inject(me.ep, buf, op->len, me.peer);
	default:
		return fi_sendmsg(me.ep, &(struct fi_msg){ iov, NULL, op->pieces, me.peer, context, data }, op->flags);
	}
}

static ssize_t post_tagged(int index, const struct iovec *iov)
{
	const struct op *op = op_at(index);
	void *context = &me.ops[index], *buf = iov->iov_base;
	bool has_data = op->flags & FI_REMOTE_CQ_DATA;
	uint64_t data = data_of(index);
	struct fi_msg_tagged msg = { iov, NULL, op->pieces, me.peer, op->tag, 0, context, data };

	switch (op->form) {
	case BY_PLAIN:
		return has_data ? fi_tsenddata(me.ep, buf, op->len, NULL, data, me.peer, op->tag, context)
				: fi_tsend(me.ep, buf, op->len, NULL, me.peer, op->tag, context);
	case BY_VECTOR:
		return fi_tsendv(me.ep, iov, NULL, op->pieces, me.peer, op->tag, context);
	case BY_INJECT:
		return has_data ? fi_tinjectdata(me.ep, buf, op->len, data, me.peer, op->tag)
				: fi_tinject(me.ep, buf, op->len, me.peer, op->tag);
	default:
		return fi_tsendmsg(me.ep, &msg, op->flags);
	}
}

/* Where piece `n` of the target's buffer starts in the region. */
static size_t target_piece(const struct op *op, int n)
{
	return op->target + op->room * n * n / (op->rx_pieces * op->rx_pieces);
}

static ssize_t post_rma(int index, const struct iovec *iov)
{
	const struct op *op = op_at(index);
	void *context = &me.ops[index], *buf = iov->iov_base;
	bool has_data = op->flags & FI_REMOTE_CQ_DATA, reads = op->verb == READ;
	uint64_t data = data_of(index), at = op->target;
	struct fi_rma_iov segments[MAX_PIECES];
	struct fi_msg_rma msg = { iov, NULL, op->pieces, me.peer, segments, op->rx_pieces, context, data };

	for (int n = 0; n < op->rx_pieces; n++)
		segments[n] = (struct fi_rma_iov){ target_piece(op, n), target_piece(op, n + 1) - target_piece(op, n), KEY };
	switch (op->form) {
	case BY_PLAIN:
		if (reads)
			return fi_read(me.ep, buf, op->len, NULL, me.peer, at, KEY, context);
		return has_data ? fi_writedata(me.ep, buf, op->len, NULL, data, me.peer, at, KEY, context)
				: fi_write(me.ep, buf, op->len, NULL, me.peer, at, KEY, context);
	case BY_VECTOR:
		return (reads ? fi_readv : fi_writev)(me.ep, iov, NULL, op->pieces, me.peer, at, KEY, context);
	case BY_INJECT:
		return has_data ? fi_inject_writedata(me.ep, buf, op->len, data, me.peer, at, KEY)
				: fi_inject_write(me.ep, buf, op->len, me.peer, at, KEY);
	default:
		return (reads ? fi_readmsg : fi_writemsg)(me.ep, &msg, op->flags);
	}
}

static ssize_t post_atomic(int index, void *buf)
{
	const struct op *op = op_at(index);
	struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){ buf, op->len }, .iov_count = 1, .addr = me.peer,
		.rma_iov = &(struct fi_rma_ioc){ op->target, op->len, KEY }, .rma_iov_count = 1,
		.datatype = FI_UINT8, .context = &me.ops[index],
		.op = op->verb == ADD ? FI_SUM : op->verb == FETCH ? FI_ATOMIC_READ : FI_ATOMIC_WRITE,
	};

	if (op->form == BY_INJECT)
		return fi_inject_atomic(me.ep, buf, op->len, me.peer, op->target, KEY, FI_UINT8, FI_SUM);
	if (op->verb == ADD)
		return fi_atomicmsg(me.ep, &msg, op->flags);
	return fi_fetch_atomicmsg(me.ep, &msg, &(struct fi_ioc){ result_buffer(index), op->len }, NULL, 1, op->flags);
}

ssize_t post_transfer(int index)
{
	const struct op *op = op_at(index);
	struct iovec iov[MAX_PIECES];

	local_pieces(index, iov);
	if (is_atomic(op))
		return post_atomic(index, iov->iov_base);
	return (op->verb == SEND ? post_send : op->verb == TSEND ? post_tagged : post_rma)(index, iov);
}

static fi_addr_t source_of(const struct op *op)
{
	return op->directed ? me.peer : FI_ADDR_UNSPEC;
}

ssize_t post_receive(int index)
{
	static const uint64_t take_flags[] = { [MULTI] = FI_MULTI_RECV, [CLAIM] = FI_CLAIM,
					       [DISCARD] = FI_CLAIM | FI_DISCARD };
	const struct op *op = op_at(index);
	uint64_t flags = take_flags[op->take] | (op->rx_entry ? FI_COMPLETION : 0), tag = op->tag ^ op->ignore;
	void *context = &me.ops[index], *buf = me.region + op->target;
	bool tagged = op->verb == TSEND;
	fi_addr_t from = source_of(op);
	struct iovec iov[MAX_PIECES];
	int count = op->rx_pieces;

	for (int n = 0; n < count; n++)
		iov[n] = (struct iovec){ me.region + target_piece(op, n), target_piece(op, n + 1) - target_piece(op, n) };
	if (op->rx_form == BY_PLAIN)
		return tagged ? fi_trecv(me.ep, buf, op->room, NULL, from, tag, op->ignore, context)
			      : fi_recv(me.ep, buf, op->room, NULL, from, context);
	if (op->rx_form == BY_VECTOR)
		return tagged ? fi_trecvv(me.ep, iov, NULL, count, from, tag, op->ignore, context)
			      : fi_recvv(me.ep, iov, NULL, count, from, context);
	if (tagged)
		return fi_trecvmsg(me.ep, &(struct fi_msg_tagged){ iov, NULL, count, from, tag, op->ignore, context, 0 }, flags);
	return fi_recvmsg(me.ep, &(struct fi_msg){ iov, NULL, count, from, context, 0 }, flags);
}

ssize_t post_peek(int index)
{
	const struct op *op = op_at(index);
	struct fi_msg_tagged msg = { .addr = source_of(op), .tag = op->tag, .context = &me.ops[index] };

	return fi_trecvmsg(me.ep, &msg, FI_PEEK | FI_COMPLETION | (op->take == PEEK ? 0 : FI_CLAIM));
}
