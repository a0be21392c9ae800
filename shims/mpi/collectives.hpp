// The calls that we take over, once it is known that no other tool wants them first.
#pragma once

#include "buffer.hpp"

namespace pmpi {

/// Makes the program's own call on the host MPI, and gives its result. It does not own the lambda.
class HostCall {
 public:
  template <typename Call>
  HostCall(const Call& call) noexcept  // NOLINT(*-explicit-*): it stands for the lambda
      : call_(&call), run_([](const void* it) { return (*static_cast<const Call*>(it))(); }) {}
  int operator()() const { return run_(call_); }

 private:
  const void* call_;
  int (*run_)(const void*);
};

/// The counts or the displacements of an allgatherv, as ints or as large counts.
class Numbers {
 public:
  explicit Numbers(const int* ints) noexcept : ints_(ints) {}
  explicit Numbers(const Count* large) noexcept : large_(large) {}
  explicit operator bool() const noexcept { return ints_ != nullptr || large_ != nullptr; }
  Count operator[](int rank) const noexcept {
    return ints_ != nullptr ? ints_[rank] : large_[rank];
  }

 private:
  const int* ints_ = nullptr;
  const Count* large_ = nullptr;
};

/// Each calls `by_host` once or not at all, and gives an MPI error code. Handles are as they came.
int bcast(Buffer buffer, int root, Handle comm, HostCall by_host) noexcept;
int allgather(Buffer mine, Buffer all, Handle comm, HostCall by_host) noexcept;
int allgatherv(Buffer mine, void* all, Numbers counts, Numbers displacements, Handle type,
               Handle comm, HostCall by_host) noexcept;
int barrier(Handle comm, HostCall by_host) noexcept;
/// For a call that makes `*child` and is collective over `parent`.
int create(Handle parent, const void* child, HostCall by_host) noexcept;
/// `comm` points to the handle.
int free_communicator(const void* comm, HostCall by_host) noexcept;

}  // namespace pmpi
