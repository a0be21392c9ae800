// Small whole jobs: mpi_jobs sizes|ssends|communicators. It is a plain MPI program. `ssends` prints
// the seconds that its sends took.
#include <mpi.h>

#include <iostream>
#include <string>
#include <vector>

namespace {

/// Twenty broadcasts from 4 B to 4 MiB, each size once: the powers of two but 8.
void sizes() {
  std::vector<char> data(std::size_t{4} << 20);
  for (int size = 4; size <= 4 << 20; size *= size == 4 ? 4 : 2)
    MPI_Bcast(data.data(), size, MPI_CHAR, 0, MPI_COMM_WORLD);
}

/// Rank 1 waits in a broadcast, whose root first makes 1,000 synchronous sends to it.
void ssends(int rank) {
  constexpr std::size_t count = 1000;
  std::vector<int> words(count);
  std::vector<MPI_Request> requests(count, MPI_REQUEST_NULL);
  for (std::size_t i = 0; rank == 1 && i < count; ++i)
    MPI_Irecv(&words[i], 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[i]);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    const double start = MPI_Wtime();
    for (int& word : words) MPI_Ssend(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    std::cout << MPI_Wtime() - start << '\n';
  }
  std::vector<char> data(std::size_t{1} << 20);
  MPI_Bcast(data.data(), 1 << 20, MPI_CHAR, 0, MPI_COMM_WORLD);
  MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
}

void communicators(int rank) {
  for (int count = 0; count < 1000; ++count) {
    MPI_Comm comm = MPI_COMM_NULL;
    if (count % 2 == 0) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (count % 2 == 1) MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &comm);
    int word = count;
    MPI_Bcast(&word, 1, MPI_INT, 0, comm);
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const std::string job = argc == 2 ? argv[1] : "";
  if (job == "sizes") {
    sizes();
  } else if (job == "ssends") {
    ssends(rank);
  } else if (job == "communicators") {
    communicators(rank);
  } else {
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  return MPI_Finalize();
}
