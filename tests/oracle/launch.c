/* A fork server for each provider and setting, and the watch over a run. Signals only wake a
 * process; what they mean is on the board. */
#include "launch.h"

#include <fcntl.h>
#include <libgen.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A run hangs once each process has waited this many turns in vain. A turn ends in a sleep, so a
 * loaded machine stretches the time with them: 2.5 s at the least, or 0.5 s without patience. */
#define PATIENT_TURNS 700
#define IMPATIENT_TURNS 200
/* The same for a process that does not come back from a call, in ticks of the watch. */
#define TICK_MS 50
#define BLOCKED_TICKS 600

static pid_t servers[PROVIDERS][SETTINGS];
static sigset_t wakers;
static int log_fd;

void launch_init(void)
{
	int fd;

	if (unshare(CLONE_NEWNET) || (fd = socket(AF_INET, SOCK_DGRAM, 0)) < 0 ||
	    ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }))
		die("cannot make a network namespace: %m");
	close(fd);
	if ((log_fd = memfd_create("log", 0)) < 0 || fcntl(log_fd, F_SETFL, O_APPEND))
		die("cannot make a log: %m");
	board = map_shared(sizeof *board);
	sigemptyset(&wakers);
	sigaddset(&wakers, SIGUSR1);
	sigaddset(&wakers, SIGCHLD);
	sigprocmask(SIG_BLOCK, &wakers, NULL);
}

static pid_t spawn(void)
{
	pid_t pid = fork();

	if (pid < 0)
		die("fork: %m");
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static void tend(int side, pid_t *pid, enum provider provider, enum settings settings)
{
	struct seat *seat = &board->run.seats[side];
	int status;

	if (seat->wanted && seat->provider == provider && board->program.settings == settings) {
		seat->wanted = false;
		if (!(*pid = spawn())) {
			dup2(log_fd, STDOUT_FILENO);
			dup2(log_fd, STDERR_FILENO);
			sigprocmask(SIG_UNBLOCK, &wakers, NULL);
			play(side);
		}
	}
	if (*pid && board->run.cancelled)
		kill(*pid, SIGKILL);
	if (*pid && waitpid(*pid, &status, WNOHANG) == *pid) {
		*pid = 0;
		seat->status = status;
		seat->mark = GONE;
		beat();
		seat->reaped = true;
		kill(getppid(), SIGUSR1);
	}
}

/* A provider reads its settings once, when it is loaded. */
static void serve(enum provider provider, enum settings settings)
{
	char *directory = dirname(strdup(libraries[provider])), *path;
	pid_t pids[2] = { 0 };

	if (asprintf(&path, "@%s", directory) < 0)
		die("no memory");
	setenv("FI_PROVIDER_PATH", provider == C ? "/nonexistent" : path, 1);
	free(path);
	free(directory);
	if (setting_of(settings))
		putenv((char *)setting_of(settings));
	load_providers();
	for (;;) {
		tend(0, &pids[0], provider, settings);
		tend(1, &pids[1], provider, settings);
		sigwaitinfo(&wakers, NULL);
	}
}

static void wake_servers(void)
{
	for (int side = 0; side < 2; side++) {
		enum provider provider = board->run.seats[side].provider;
		pid_t *server = &servers[provider][board->program.settings];

		if (!*server && !(*server = spawn()))
			serve(provider, board->program.settings);
		kill(*server, SIGUSR1);
	}
}

static const struct step *step_of(int side)
{
	return &board->program.scripts[side].steps[board->run.seats[side].step];
}

static void blame_hang(void)
{
	static const char *const stalls[] = { "hang", "stall-after-entry", "stall-after-inject",
					      "stall-without-target", "stall-with-thread" };

	for (int side = 0; side < 2; side++) {
		const struct seat *seat = &board->run.seats[side], *other = &board->run.seats[!side];

		if (step_of(side)->action == COLLECT)
			blame(side, loss_kind(!side), "#%d had completed, but never arrived", seat->awaited);
		else if (step_of(side)->action == POST_RECEIVE && other->mark == GONE)
			blame(side, loss_kind(!side), "#%d had completed, but no peek finds it", step_of(side)->arg);
		else if (step_of(side)->action == REST && seat->mark != GONE)
			blame(!side, stalls[step_of(side)->excuse], "it waits for a call of the other process");
	}
	for (int side = 0; side < 2; side++) {
		const struct step *step = step_of(side);

		if (step->action == WAIT_ARRIVAL && !board->program.ops[step->arg].rx_entry)
			blame(side, "bytes-never-right", "the bytes of #%d do not come, or were overwritten", step->arg);
	}
	blame(board->run.seats[0].mark == GONE, "hang", "neither process gets any further");
}

static bool has_crashed(const struct seat *seat)
{
	return seat->mark == GONE && !seat->gave_up && (seat->status || !seat->finished);
}

static void blame_crash(int side)
{
	const struct seat *seat = &board->run.seats[side];
	int status = seat->status;

	/* Whatever the other process made of it, the crash is the cause. */
	board->run.blamed = false;
	blame(side, seat->finished ? "crash-at-exit" : "crash", "the process ended with %s %d",
	      WIFSIGNALED(status) ? "signal" : "status", WTERMSIG(status) ?: WEXITSTATUS(status));
}

static bool is_idle(const struct seat *seat, unsigned turns)
{
	return seat->mark == GONE || idle_turns(seat) >= turns;
}

static void watch(bool patient, struct report *report)
{
	const struct seat *seats = board->run.seats;
	unsigned turns = patient ? PATIENT_TURNS : IMPATIENT_TURNS, pulse = 0, ticks = 0;

	for (;;) {
		bool ended = seats[0].reaped && seats[1].reaped;

		for (int side = 0; side < 2 && !board->run.cancelled; side++) {
			if (has_crashed(&seats[side])) {
				blame_crash(side);
				report->crashed = true;
			}
		}
		if (ended)
			return;
		ticks = pulse == board->run.pulse ? ticks : 0;
		pulse = board->run.pulse;
		if (ticks >= BLOCKED_TICKS)
			blame(is_idle(&seats[0], turns), "blocked", "a call does not return");
		if (is_idle(&seats[0], turns) && is_idle(&seats[1], turns) &&
		    (seats[0].mark != GONE || seats[1].mark != GONE))
			blame_hang();
		if (board->run.faulted && !atomic_exchange(&board->run.cancelled, true))
			wake_servers();
		ticks += sigtimedwait(&wakers, NULL, &(struct timespec){ 0, TICK_MS * 1000000 }) < 0;
		if (waitpid(-1, NULL, WNOHANG) > 0)
			die("a fork server has ended");
	}
}

static void write_report(struct report *report, const char *log)
{
	FILE *out = fmemopen(report->text, sizeof report->text - 1, "w");

	report->fault = board->run.fault;
	fprintf(out, "    %c: %s\n", "AB"[report->fault.side], report->fault.text);
	for (int side = 0; side < 2; side++) {
		fprintf(out, "    %c was at step %d, ", "AB"[side], report->fault.steps[side]);
		describe_step(out, &board->program, side, report->fault.steps[side]);
		fputc('\n', out);
	}
	for (size_t len; *log; log += len + !!log[len]) {
		len = strcspn(log, "\n");
		fprintf(out, "    | %.*s\n", (int)len, log);
	}
	fclose(out);
	report->text[sizeof report->text - 1] = 0;
}

bool launch(enum provider a, enum provider b, bool patient, struct report *report)
{
	char log[6000] = "";

	report->crashed = false;
	if (ftruncate(log_fd, 0))
		die("ftruncate: %m");
	memset(&board->run, 0, sizeof board->run);
	board->run.seats[0].provider = a;
	board->run.seats[1].provider = b;
	board->run.seats[0].wanted = board->run.seats[1].wanted = true;
	wake_servers();
	watch(patient, report);
	if (pread(log_fd, log, sizeof log - 1, 0) > 0 && strstr(log, "panicked"))
		blame(b == OURS, "panic", "a provider panicked");
	if (!board->run.blamed)
		return true;
	write_report(report, log);
	if (!strcmp(report->fault.kind, "wrong-provider"))
		die("%s", report->fault.text);
	return false;
}
