// What the MPI scenarios share.
#pragma once

#include <mpi.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <string>

inline void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

inline int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

inline int size_of(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

inline void broadcast(std::size_t size, int root = 0, MPI_Comm comm = MPI_COMM_WORLD) {
  std::string expected(size, ' ');
  for (std::size_t i = 0; i < size; i += 7) expected[i] = static_cast<char>(i % 251);
  std::string data = rank_in(comm) == root ? expected : std::string(size, '?');
  MPI_Bcast(data.data(), static_cast<int>(size), MPI_CHAR, root, comm);
  require(data == expected, "a broadcast is wrong");
}

/// Programs that work on the plain MPIs, though the standard does not promise all that they need.
const std::map<std::string, std::function<void()>>& liberties();
/// The send buffer is the start of the receive buffer, without MPI_IN_PLACE. MPICH refuses that.
void aliased_allgather(MPI_Comm comm, int count);
/// The root starts MPI_Comm_idup before a broadcast on another communicator, and the others after.
void crossed_idup(MPI_Comm comm, int root, std::size_t size);
/// A communicator gets its error handler after its first broadcast.
void later_error_handler(MPI_Comm parent, int size);

/// Seeded collectives, datatypes and communicators. Each buffer is compared whole, gaps included,
/// with what the plain MPI gives.
void random_mix(MPI_Comm comm, unsigned seed, int steps);
