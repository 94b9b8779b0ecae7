/* Other processes of a case. */
#include "internal.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

/* A body is named across exec by its distance from peer_main, since the load address varies. */
#define ANCHOR ((uintptr_t)peer_main)

int peer_main(char **args)
{
	void (*body)(struct peer *) = (void (*)(struct peer *))(ANCHOR + atol(args[0]));
	struct peer parent = { .fd = atoi(args[1]), .arg = atol(args[2]) };
	struct baseline start = baseline_take();

	fcntl(parent.fd, F_SETFD, FD_CLOEXEC);
	body(&parent);
	baseline_check(start);
	return 0;
}

struct peer peer_start_with(void (*body)(struct peer *), const struct peer_opts *opts)
{
	char offset[24], fd[24], arg[24];
	int ends[2];
	pid_t pid;

	OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	snprintf(offset, sizeof offset, "%ld", (long)((uintptr_t)body - ANCHOR));
	snprintf(fd, sizeof fd, "%d", ends[1]);
	snprintf(arg, sizeof arg, "%ld", opts->arg);
	CHECK((pid = fork()) >= 0);
	if (!pid) {
		fcntl(ends[1], F_SETFD, 0);
		if (opts->provider != PROVIDER_SAME) {
			(opts->provider == PROVIDER_RELEASE ? use_release : use_c_provider)();
			/* Their leaks are not the subject of these tests. */
			setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
		}
		if (opts->provider == PROVIDER_C)
			setenv("LD_LIBRARY_PATH", getenv("TEST_C_LIBRARY_PATH"), 1);
		for (size_t i = 0; i < COUNT(opts->env) && opts->env[i]; i++)
			putenv((char *)opts->env[i]);
		execl("/proc/self/exe", "api-tests", "--peer", offset, fd, arg, NULL);
		FAIL("exec: %m");
	}
	close(ends[1]);
	return (struct peer){ .pid = pid, .fd = ends[0] };
}

void peer_put(struct peer *peer, const void *buf, size_t len)
{
	CHECK_EQ(send(peer->fd, buf, len, MSG_NOSIGNAL), len);
}

bool peer_ready(struct peer *peer)
{
	return poll(&(struct pollfd){ .fd = peer->fd, .events = POLLIN }, 1, 0) == 1;
}

/* Only the watchdog bounds this wait, since the other side may have a long job. */
void peer_get(struct peer *peer, void *buf, size_t len)
{
	while (poll(&(struct pollfd){ .fd = peer->fd, .events = POLLIN }, 1, 1) != 1)
		drive();
	if (recv(peer->fd, buf, len, MSG_WAITALL) != (ssize_t)len)
		FAIL("the other process has gone");
}

void peer_signal(struct peer *peer)
{
	peer_put(peer, "!", 1);
}

void peer_await(struct peer *peer)
{
	char mark;

	peer_get(peer, &mark, 1);
	CHECK_EQ(mark, '!');
}

void peer_barrier(struct peer *peer)
{
	peer_signal(peer);
	peer_await(peer);
}

void peer_join(struct peer *peer, struct node *node)
{
	bool listens = node->eq && peer->pid;
	union address name;

	if (listens && !node->pep)
		node_listen(node);
	if (node->av || listens) {
		name = node_name(node);
		peer_put(peer, &name, sizeof name);
	}
	if (!listens)
		peer_get(peer, &name, sizeof name);
	if (node->av)
		node->peer = node_insert(node, &name);
	else if (listens)
		node_accept(node);
	else
		node_connect(node, &name);
	if (node->eq)
		expect_event(node->eq, FI_CONNECTED);
	peer_barrier(peer);
}

void peer_finish(struct peer *peer)
{
	int status;

	while (waitpid(peer->pid, &status, WNOHANG) != peer->pid) {
		drive();
		usleep(500);
	}
	close(peer->fd);
	if (status)
		FAIL("process %d ended with wait status %#x", peer->pid, status);
}

void peer_kill(struct peer *peer)
{
	int status;

	OK(kill(peer->pid, SIGKILL));
	CHECK_EQ(waitpid(peer->pid, &status, 0), peer->pid);
	CHECK_EQ(status, SIGKILL);
	close(peer->fd);
}

void peer_stop(struct peer *peer)
{
	int status;

	OK(kill(peer->pid, SIGSTOP));
	CHECK_EQ(waitpid(peer->pid, &status, WUNTRACED), peer->pid);
	CHECK(WIFSTOPPED(status));
}

void peer_resume(struct peer *peer)
{
	OK(kill(peer->pid, SIGCONT));
}
