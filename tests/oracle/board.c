#include "board.h"

#include <linux/futex.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct board *board;
const char *libraries[PROVIDERS];

void die(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	fputs("oracle: ", stderr);
	vfprintf(stderr, fmt, args);
	fputc('\n', stderr);
	va_end(args);
	_exit(2);
}

void *map_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		die("mmap: %m");
	return memory;
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void beat(void)
{
	bool sleepers;

	board->run.pulse++;
	sleepers = atomic_exchange(&board->run.seats[0].sleeping, false);
	sleepers |= atomic_exchange(&board->run.seats[1].sleeping, false);
	if (sleepers)
		syscall(SYS_futex, &board->run.pulse, FUTEX_WAKE, 2);
}

void doze(struct seat *seat, unsigned pulse, long us)
{
	seat->sleeping = true;
	syscall(SYS_futex, &board->run.pulse, FUTEX_WAIT, pulse, &(struct timespec){ 0, us * 1000 });
	seat->sleeping = false;
}

void blame(int side, const char *kind, const char *fmt, ...)
{
	struct fault *fault = &board->run.fault;
	va_list args;

	if (atomic_exchange(&board->run.blamed, true))
		return;
	fault->side = side;
	fault->steps[0] = board->run.seats[0].step;
	fault->steps[1] = board->run.seats[1].step;
	snprintf(fault->kind, sizeof fault->kind, "%s", kind);
	va_start(args, fmt);
	vsnprintf(fault->text, sizeof fault->text, fmt, args);
	va_end(args);
	board->run.faulted = true;
}

const char *loss_kind(int side)
{
	if (board->program.scripts[side].exit_path >= EXIT)
		return "lost-after-exit";
	return board->program.settings == SHORT_LINGER ? "lost-after-linger" : "lost-after-close";
}
