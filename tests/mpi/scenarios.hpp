// What the MPI scenarios share.
#pragma once

#include <mpi.h>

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

/// Seeded collectives, datatypes and communicators. Each buffer is compared whole, gaps included,
/// with what the plain MPI gives.
void random_mix(MPI_Comm comm, unsigned seed, int steps);
