#include "rank.h"

#include "internal.h"

void rank_open(struct node *node, const char *host, const char *ip)
{
	const char *provider = getenv("TEST_PROVIDER");
	bool is_c = provider && !strcmp(provider, "c");

	host_become(host);
	node_open(node, OPTS(.host = ip, .port = RANK_PORT, .caps = is_c ? 0 : FI_ATOMIC));
}

fi_addr_t rank_insert(struct node *node, const char *ip)
{
	union address address = address_of(ip, RANK_PORT);

	return node_insert(node, &address);
}

void send_number(struct node *node, uint64_t number)
{
	post(node, TSEND, &number, sizeof number);
	expect(node->txcq, &number);
}

void expect_number_at(const char *at, struct node *node, uint64_t number)
{
	uint64_t got;

	post_on(node->ep, node->peer, TRECV, &got, sizeof got);
	check_eq_at(at, "the source", expect_at(at, node->rxcq, &got, 0).source, node->peer);
	check_eq_at(at, "the number", got, number);
}

int count_alerts(const char *text)
{
	static const char prefix[] = "libfabric tcp: ";
	FILE *log = fopen(LOG_FILE, "r");
	char line[1024];
	int count = 0;

	CHECK(log);
	while (fgets(line, sizeof line, log))
		count += !strncmp(line, prefix, sizeof prefix - 1) && strstr(line, text);
	fclose(log);
	return count;
}

void encrypt_everything(void)
{
	shell("printf 'a key of sufficient length' > key");
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	setenv("FI_TCP_ENCRYPT", "1", 1);
}
