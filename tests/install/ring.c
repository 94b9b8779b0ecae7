/* Passes a large buffer once around all ranks, each adding to it, and checks the sum. */
#include <mpi.h>
#include <stdio.h>

#define WORDS (1 << 18)

int main(int argc, char **argv)
{
	static int words[WORDS];
	int rank, size, wrong = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (rank > 0)
		MPI_Recv(words, WORDS, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < WORDS; i++)
		words[i] += i;
	MPI_Send(words, WORDS, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
	if (rank == 0) {
		MPI_Recv(words, WORDS, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < WORDS; i++)
			wrong += words[i] != i * size;
		printf("%d wrong words\n", wrong);
	}
	MPI_Finalize();
	return wrong != 0;
}
