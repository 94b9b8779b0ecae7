#include "sandbox.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define CALL_NUMBER offsetof(struct seccomp_data, nr)

static int install(struct sock_filter *code, size_t len, unsigned flags)
{
	int ret;

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	ret = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){ len, code });
	if (ret < 0)
		FAIL("seccomp: %m");
	return ret;
}

static void answer_with(long call, int arg, uint32_t value, uint32_t action)
{
	bool any = arg == ANY_ARGUMENT;
	struct sock_filter code[] = {
		LOAD(CALL_NUMBER),
		SKIP_UNLESS(call, 3),
		LOAD(any ? CALL_NUMBER : offsetof(struct seccomp_data, args) + 8 * arg),
		SKIP_UNLESS(any ? call : value, 1),
		RETURN(action),
		RETURN(SECCOMP_RET_ALLOW),
	};

	install(code, COUNT(code), 0);
}

void deny(long call, int arg, uint32_t value, int error)
{
	answer_with(call, arg, value, SECCOMP_RET_ERRNO | error);
}

void kill_on(long call)
{
	answer_with(call, ANY_ARGUMENT, 0, SECCOMP_RET_KILL_PROCESS);
}

static struct {
	_Atomic int countdown;
	_Atomic long fired;
} *fault;

/* Runs in a process of its own, which ends with the case's PID namespace. */
static void answer_calls(int listener)
{
	for (;;) {
		struct seccomp_notif call = { 0 };
		struct seccomp_notif_resp answer = { .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		if (fault->countdown > 0 && !--fault->countdown) {
			fault->fired = call.data.nr;
			answer = (struct seccomp_notif_resp){ .error = -FAULT };
		}
		answer.id = call.id;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
}

void fault_install(void)
{
#define WATCH(name) SKIP_UNLESS(SYS_##name, 1), RETURN(SECCOMP_RET_USER_NOTIF)
	struct sock_filter code[] = {
		LOAD(CALL_NUMBER), WATCH(socket), WATCH(bind), WATCH(listen), WATCH(connect),
		WATCH(accept4), WATCH(setsockopt), WATCH(getsockname), WATCH(getpeername),
		WATCH(epoll_create1), WATCH(epoll_ctl), WATCH(eventfd2), WATCH(timerfd_create),
		WATCH(clone3), WATCH(ftruncate), WATCH(flock), RETURN(SECCOMP_RET_ALLOW),
	};
	int listener = install(code, COUNT(code), SECCOMP_FILTER_FLAG_NEW_LISTENER);
	pid_t pid;

	fault = mmap(NULL, sizeof *fault, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(fault != MAP_FAILED && (pid = fork()) >= 0);
	if (!pid)
		answer_calls(listener);
	close(listener);
}

void fault_arm(int nth)
{
	fault->countdown = 0;
	fault->fired = 0;
	fault->countdown = nth;
}

long fault_fired(void)
{
	return fault->fired;
}
