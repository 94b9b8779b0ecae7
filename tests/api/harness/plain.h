/* Ordinary sockets, through which a case speaks to its own nodes byte by byte.
 * Every wait drives the nodes. */
#pragma once

#include "harness.h"

int plain_connect(const union address *address);
/* Listens on 127.0.0.1, and gives the address. */
int plain_listen(union address *address);
int plain_accept(int listener);
int plain_port(int fd);
/* False if the other end has closed. */
bool plain_put(int fd, const void *buf, size_t len);
void plain_get(int fd, void *buf, size_t len);
/* Discards what has arrived, and tells whether the other end has closed. */
bool plain_ended(int fd);

enum { HELLO_REQUEST, HELLO_RESPONSE, HELLO_REJECTION = 6 };

/* The C provider's handshake. The fields from rdm_version on are the RDM payload. */
struct hello {
	uint8_t version, type;
	uint16_t payload_len;
	uint8_t spare[20];
	uint64_t probe;
	uint8_t rdm_version, features;
	uint16_t port;
	uint32_t pid;
};
#define HELLO_HEADER 32
/* `port` is the one on which an RDM connector claims to listen. */
struct hello hello_new(int type, int port);
/* Connects to the node with a request. An MSG node accepts into node->ep. */
int plain_join_with(struct node *node, struct hello hello);
/* As the C provider would. */
#define plain_join(node, port) plain_join_with(node, hello_new(HELLO_REQUEST, port))

enum { OP_MESSAGE, OP_TAGGED, OP_READ, OP_RESPONSE, OP_WRITE, OP_RTS, OP_CTS, OP_DATA };
enum { OP_ATOMIC = 64, OP_CREDIT, OP_PARK, OP_NAK, OP_NOTICE, OP_ASK }; /* extensions */
enum { FRAME_CQ_DATA = 1, FRAME_FETCH = 2, FRAME_WANTS_ACK = 4, FRAME_CREDITED = 0x10 };
#define OP_DATA_ACK 2

struct frame {
	uint8_t version, op;
	uint16_t flags;
	uint8_t op_data, segments, header_size, id;
	uint64_t size;
	uint64_t words[30];
};
#define FRAME(op_, header, payload, ...)                                                   \
	((struct frame){ .version = 3, .op = op_, .header_size = header,                   \
			 .size = (uint64_t)(header) + (payload), __VA_ARGS__ })
/* Sends the header, or the base header if that is longer. */
bool plain_frame(int fd, struct frame frame);
