/* One peer's long transfer must not keep a thread from the others, however fast that peer sends. */
#include "duet.h"
#include "usage.h"

#define LONG (8 * MIB)

static size_t count_landed(const char *region)
{
	return strnlen(region, LONG);
}

/* A socket buffer that holds the whole write stands in for a sender that always keeps up. */
static void check_turns(enum fi_ep_type type, unsigned streams)
{
	char *buf = memset(zeroed(LONG), 1, LONG), *region = zeroed(LONG);
	struct node a, b;

	shell("echo 4096 33554432 33554432 >/proc/sys/net/ipv4/tcp_rmem");
	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, region, LONG, 1);
	UNTIL((ping(&a, &b), peer_stats(&a).streams == streams));
	b.paused = true;
	post(&a, WRITE, buf, LONG, .key = 1);
	drive_ms(200);
	for (size_t landed = 0, before; (before = landed) < LONG;) {
		drive();
		fi_cq_read(b.rxcq, NULL, 0);
		landed = count_landed(region);
		CHECK_AT_MOST(landed - before, MIB);
	}
	b.paused = false;
	expect(a.txcq, buf);
	pair_close(&a, &b);
	free(buf);
	free(region);
}

TEST_BOTH(a_turn_decrypts_only_a_part_of_a_long_write)
{
	encrypt_everything();
	check_turns(type, 1);
}

TEST(a_turn_takes_only_a_part_of_a_long_write_from_several_streams)
{
	setenv("FI_TCP_MIN_STREAMS", "3", 1);
	check_turns(FI_EP_RDM, 3);
}
