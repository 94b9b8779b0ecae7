/* The client's rounds, and patterns of applications, on two MPI ranks. */
#include <mpi.h>
#include <stdlib.h>

#include "options.h"
#include "pair.h"

enum test { ROUNDS, ALLREDUCE, WAVEFRONT, HALO };

static int rank, pending;
static char *out, *in;
static MPI_Request *requests;
static MPI_Status *statuses;

static void post(bool send, int count, size_t size)
{
	for (int i = 0; i < count; i++) {
		MPI_Request *request = &requests[pending++];
		if (send)
			MPI_Isend(out, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, request);
		else
			MPI_Irecv(in + i * size, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, request);
	}
}

static void wait_all(void)
{
	MPI_Waitall(pending, requests, statuses);
	pending = 0;
}

/* Rank 0 computes while its messages travel, and rank 1 once it has them all. */
static void round_trip(void)
{
	post(rank == 0, shape.window, shape.size);
	compute(rank == 0 ? shape.compute : 0);
	wait_all();
	compute(rank == 1 ? shape.compute : 0);
	post(rank == 1, shape.replies, shape.reply_size);
	wait_all();
}

/* A pipeline: the rank downstream can work on a block only once the other has passed it on. */
static void wavefront(void)
{
	for (int upstream = 0; upstream < 2; upstream++) {
		for (int i = 0; i < shape.window; i++) {
			if (rank != upstream)
				MPI_Recv(in + i * shape.size, shape.size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
					 MPI_STATUS_IGNORE);
			compute(shape.compute);
			if (rank == upstream)
				MPI_Send(out, shape.size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
		}
	}
}

static void halo(void)
{
	post(false, shape.window, shape.size);
	post(true, shape.window, shape.size);
	wait_all();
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

static void verify(enum test test)
{
	if (test == ALLREDUCE) {
		for (size_t i = 0; i < shape.size / sizeof(double); i++)
			if (((double *)in)[i] != 2 * ((double *)out)[i])
				fail("sum %zu is wrong", i);
	} else if (test == ROUNDS && rank == 0) {
		verify_pattern(in, shape.replies * shape.reply_size);
	} else {
		verify_pattern(in, shape.window * shape.size);
	}
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	options_init(argc, argv);
	shape_init();
	static void (*const rounds[])(void) = {round_trip, allreduce, wavefront, halo};
	enum test test = OPTION_CHOICE("test", "rounds", "allreduce", "wavefront", "halo");
	void (*round)(void) = rounds[test];
	double seconds = option_number("seconds", 0.2);
	options_finish();
	out = filled_buffer(shape.size + shape.reply_size, PATTERN);
	in = filled_buffer(shape.window * shape.size + shape.replies * shape.reply_size, 0);
	requests = calloc(2 * shape.window + shape.replies, sizeof(*requests));
	statuses = calloc(2 * shape.window + shape.replies, sizeof(*statuses));

	round();
	time_rounds(round, seconds / 5);
	double rate = time_rounds(round, seconds);
	verify(test);
	if (rank == 0)
		report_rounds(rate);
	return MPI_Finalize();
}
