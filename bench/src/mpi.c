/* The client's rounds, and allreduce, on two MPI ranks. */
#include <mpi.h>
#include <stdlib.h>

#include "options.h"
#include "pair.h"

static int rank;
static char *out, *in;
static MPI_Request *requests;

static void transfer(bool send, int count, size_t size)
{
	for (int i = 0; i < count; i++) {
		if (send)
			MPI_Isend(out, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Irecv(in + i * size, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &requests[i]);
	}
	for (int i = 0; i < count; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void round_trip(void)
{
	transfer(rank == 0, shape.window, shape.size);
	transfer(rank == 1, shape.replies, shape.reply_size);
}

static void allreduce(void)
{
	MPI_Allreduce(out, in, shape.size / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

/* Doubles the batch until the time is up, so that the ranks seldom have to agree on going on. */
static double time_rounds(void (*round)(void), double seconds)
{
	long rounds = 0;
	double start = now(), elapsed = 0;
	for (long batch = 1; elapsed < seconds; batch *= elapsed < seconds / 8 ? 2 : 1) {
		for (long i = 0; i < batch; i++)
			round();
		rounds += batch;
		elapsed = now() - start;
		MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	}
	return rounds / elapsed;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	options_init(argc, argv);
	shape_init();
	void (*round)(void) = OPTION_CHOICE("test", "rounds", "allreduce") ? allreduce : round_trip;
	double seconds = option_number("seconds", 0.2);
	options_finish();
	out = filled_buffer(shape.size + shape.reply_size, 0);
	in = filled_buffer(shape.window * shape.size + shape.replies * shape.reply_size, 0);
	requests = calloc(shape.window + shape.replies, sizeof(*requests));

	round();
	time_rounds(round, seconds / 5);
	double rate = time_rounds(round, seconds);
	if (rank == 0)
		report_rounds(rate);
	return MPI_Finalize();
}
