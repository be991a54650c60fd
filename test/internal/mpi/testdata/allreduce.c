/* Sums vectors over all ranks, round after round, until rank 0 finds the file named by its argument. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define LENGTH 4096

int main(int argc, char **argv)
{
	static long mine[LENGTH + 1], sums[LENGTH + 1];
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	/* The last element carries rank 0's order to stop. */
	for (long round = 0; !sums[LENGTH]; round++) {
		for (long i = 0; i < LENGTH; i++)
			mine[i] = (rank + 1) * (round + i);
		mine[LENGTH] = rank == 0 && access(argv[1], F_OK) == 0;

		double began = MPI_Wtime();
		MPI_Allreduce(mine, sums, LENGTH + 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		double took = MPI_Wtime() - began;

		for (long i = 0; i < LENGTH; i++) {
			if (sums[i] != ranks * (ranks + 1) / 2 * (round + i)) {
				fprintf(stderr, "rank %d: wrong sum in round %ld\n", rank, round);
				MPI_Abort(MPI_COMM_WORLD, 1);
			}
		}
		if (rank == 0) {
			printf("round %ld took %.0f us\n", round, took * 1e6);
			fflush(stdout);
		}
		usleep(1000);
	}
	return MPI_Finalize();
}
