/* A profiling tool like any other: it counts calls, and writes its log in MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>

static int inits, broadcasts, duplicates;

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  ++inits;
  return PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  ++broadcasts;
  return PMPI_Bcast(buffer, count, datatype, root, comm);
}

int MPI_Comm_dup(MPI_Comm comm, MPI_Comm* newcomm) {
  ++duplicates;
  return PMPI_Comm_dup(comm, newcomm);
}

int MPI_Finalize(void) {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  fprintf(stderr, "tool at rank %d: %d %d %d\n", rank, inits, broadcasts, duplicates);
  return PMPI_Finalize();
}
