/* A provider named verbs for a machine without a card. It describes the connected endpoint of an
 * InfiniBand card, so that the real rxm layers over it and a client ranks the pair as it would the real
 * one. It moves no data: opening its fabric prints a line and fails. */
#include <arpa/inet.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>

#define TX_CAPS (FI_MSG | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ | FI_WRITE)
#define RX_CAPS (FI_MSG | FI_RMA | FI_ATOMIC | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define CAPS (TX_CAPS | RX_CAPS | REACH)
/* On InfiniBand anything may overtake a read, except another read. */
#define ORDER                                                                                       \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW |  \
	 FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | \
	 FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW)

static int describe(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **info)
{
	(void)node, (void)service, (void)flags;
	if (hints && (hints->caps & ~CAPS || (hints->tx_attr && hints->tx_attr->msg_order & ~ORDER) ||
		      (hints->ep_attr && hints->ep_attr->type != FI_EP_UNSPEC && hints->ep_attr->type != FI_EP_MSG)))
		return -FI_ENODATA;

	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	/* Before 1.5 the mode was one of a list, and 1 stood for these bits. */
	int mr_mode = version < FI_VERSION(1, 5) ? 1 : FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	*info = fi_dupinfo(&(struct fi_info){
		.caps = CAPS,
		.addr_format = FI_SOCKADDR_IN,
		.src_addr = &address,
		.src_addrlen = sizeof(address),
		.tx_attr = &(struct fi_tx_attr){ .caps = TX_CAPS, .msg_order = ORDER, .inject_size = 256,
						 .size = 384, .iov_limit = 4, .rma_iov_limit = 1 },
		.rx_attr = &(struct fi_rx_attr){ .caps = RX_CAPS, .msg_order = ORDER, .size = 384, .iov_limit = 4 },
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_MSG, .protocol = FI_PROTO_RDMA_CM_IB_RC,
						 .max_msg_size = 1 << 30, .max_order_raw_size = 1 << 30,
						 .max_order_waw_size = 1 << 30, .tx_ctx_cnt = 1, .rx_ctx_cnt = 1 },
		.domain_attr = &(struct fi_domain_attr){ .name = "mock0", .caps = REACH, .threading = FI_THREAD_SAFE,
							 .resource_mgmt = FI_RM_ENABLED, .mr_mode = mr_mode,
							 .mr_key_size = 4, .cq_data_size = 4, .mr_iov_limit = 1,
							 .max_ep_tx_ctx = 1, .max_ep_rx_ctx = 1 },
		.fabric_attr = &(struct fi_fabric_attr){ .name = "IB-mock" },
	});
	return *info ? 0 : -FI_ENOMEM;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	(void)attr, (void)fabric, (void)context;
	fputs("mock verbs: chosen\n", stderr);
	return -FI_ENOSYS;
}

struct fi_provider *fi_prov_ini(void)
{
	/* The version is above that of a verbs provider that libfabric has built in. */
	static struct fi_provider provider = {
		.version = FI_VERSION(999, 0),
		.fi_version = FI_VERSION(2, 99),
		.name = "verbs",
		.getinfo = describe,
		.fabric = open_fabric,
	};
	return &provider;
}
