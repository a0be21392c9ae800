// The host MPI, as we call it for our own ends.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#if MPI_VERSION >= 4
#define WITH_LARGE_COUNTS(function) function##_c
#else
#define WITH_LARGE_COUNTS(function) function
#endif

namespace pmpi {

using Count = std::conditional_t<(MPI_VERSION >= 4), MPI_Count, int>;

/// A call has returned this, so its error handler has run already.
struct HostError {
  int code = MPI_SUCCESS;
};

inline void check(int code) {
  if (code != MPI_SUCCESS) throw HostError{code};
}

inline int rank_in(MPI_Comm comm) {
  int rank = 0;
  check(PMPI_Comm_rank(comm, &rank));
  return rank;
}

inline int size_of(MPI_Comm comm) {
  int size = 0;
  check(PMPI_Comm_size(comm, &size));
  return size;
}

/// Replaces each of `values` with the largest that any rank has.
inline void take_maxima(std::span<long long> values, MPI_Comm comm) {
  check(PMPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_LONG_LONG,
                       MPI_MAX, comm));
}

inline void exchange(std::span<const std::byte> mine, std::span<std::byte> all, MPI_Comm comm) {
  const auto size = static_cast<int>(mine.size());
  check(PMPI_Allgather(mine.data(), size, MPI_BYTE, all.data(), size, MPI_BYTE, comm));
}

/// Every rank's `mine`, in the order of ranks.
template <typename T>
std::vector<T> from_all(const T& mine, MPI_Comm comm) {
  std::vector<T> all(static_cast<std::size_t>(size_of(comm)));
  exchange(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)), comm);
  return all;
}

/// A communicator of our own.
class OwnComm {
 public:
  OwnComm() = default;
  OwnComm(OwnComm&& other) noexcept : comm_(std::exchange(other.comm_, MPI_COMM_NULL)) {}
  OwnComm& operator=(OwnComm&& other) noexcept {
    std::swap(comm_, other.comm_);
    return *this;
  }
  ~OwnComm() {
    if (comm_ != MPI_COMM_NULL) PMPI_Comm_free(&comm_);
  }

  [[nodiscard]] MPI_Comm get() const noexcept { return comm_; }
  MPI_Comm* out() noexcept { return &comm_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

}  // namespace pmpi
