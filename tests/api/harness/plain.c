#include "plain.h"

static int new_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	CHECK(fd >= 0);
	return fd;
}

int plain_connect(const union address *address)
{
	int fd = new_socket();

	OK(connect(fd, &address->sa, sizeof address->in));
	return fd;
}

int plain_listen(union address *address)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t len = sizeof address->in;

	*address = address_of("127.0.0.1", 0);
	OK(bind(fd, &address->sa, len));
	OK(listen(fd, 128));
	OK(getsockname(fd, &address->sa, &len));
	return fd;
}

int plain_accept(int listener)
{
	int fd;

	UNTIL((fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0);
	return fd;
}

bool plain_put(int fd, const void *buf, size_t len)
{
	for (ssize_t done; len; buf = (const char *)buf + done, len -= done) {
		UNTIL((done = send(fd, buf, len, MSG_DONTWAIT | MSG_NOSIGNAL)) >= 0 || errno != EAGAIN);
		if (done < 0)
			return false;
	}
	return true;
}

void plain_get(int fd, void *buf, size_t len)
{
	for (ssize_t done; len; buf = (char *)buf + done, len -= done) {
		UNTIL((done = recv(fd, buf, len, MSG_DONTWAIT)) >= 0 || errno != EAGAIN);
		if (done <= 0)
			FAIL("the provider closed the connection");
	}
}

bool plain_ended(int fd)
{
	char ignored[4096];
	ssize_t done;

	while ((done = recv(fd, ignored, sizeof ignored, MSG_DONTWAIT)) > 0)
		;
	return !done || errno != EAGAIN;
}

struct hello hello_new(int type, int port)
{
	return (struct hello){ .version = 3, .type = type, .probe = 1,
			       .payload_len = htons(sizeof(struct hello) - HELLO_HEADER),
			       .rdm_version = type == HELLO_REQUEST ? 1 : 0x81,
			       .port = htons(port), .pid = htonl(1 << 23) };
}

int plain_join_with(struct node *node, struct hello hello)
{
	union address name = node_name(node);
	int fd = plain_connect(&name);

	CHECK(plain_put(fd, &hello, sizeof hello));
	if (node->eq) {
		node_accept(node);
		expect_event(node->eq, FI_CONNECTED);
	}
	plain_get(fd, &hello, node->eq ? HELLO_HEADER : sizeof hello);
	CHECK_EQ(hello.type, HELLO_RESPONSE);
	return fd;
}

bool plain_frame(int fd, struct frame frame)
{
	return plain_put(fd, &frame, frame.header_size < 16 ? 16 : frame.header_size);
}

int plain_port(int fd)
{
	union address address;
	socklen_t len = sizeof address;

	OK(getsockname(fd, &address.sa, &len));
	return address_port(&address);
}
