// The host MPI, as we call it for our own ends. No other tool sees these calls.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "abi.hpp"

namespace pmpi {

/// Room for any MPI's MPI_Status.
struct alignas(8) StatusRoom {
  std::array<int, 16> words{};
};

/// Each function is the PMPI function of that name. A handle that one gives is written into the
/// low bytes of a Handle that was zero, and then passed through Abi::clean().
struct Host : Abi {
  using CopyAttribute = int(Handle, int, void*, void*, void*, int*);
  using DeleteAttribute = int(Handle, int, void*, void*);

  int (*allgather)(const void*, int, Handle, void*, int, Handle, Handle) = nullptr;
  int (*allreduce)(const void*, void*, int, Handle, Handle, Handle) = nullptr;
  int (*barrier)(Handle) = nullptr;
  int (*bcast)(void*, int, Handle, int, Handle) = nullptr;
  int (*cancel)(Handle*) = nullptr;
  int (*comm_call_errhandler)(Handle, int) = nullptr;
  int (*comm_create_keyval)(CopyAttribute*, DeleteAttribute*, int*, void*) = nullptr;
  int (*comm_dup)(Handle, Handle*) = nullptr;
  int (*comm_free)(Handle*) = nullptr;
  int (*comm_get_attr)(Handle, int, void*, int*) = nullptr;
  int (*comm_group)(Handle, Handle*) = nullptr;
  int (*comm_rank)(Handle, int*) = nullptr;
  int (*comm_set_attr)(Handle, int, void*) = nullptr;
  int (*comm_set_errhandler)(Handle, Handle) = nullptr;
  int (*comm_size)(Handle, int*) = nullptr;
  int (*comm_test_inter)(Handle, int*) = nullptr;
  int (*get_processor_name)(char*, int*) = nullptr;
  int (*group_free)(Handle*) = nullptr;
  int (*group_translate_ranks)(Handle, int, const int*, Handle, int*) = nullptr;
  int (*irecv)(void*, int, Handle, int, int, Handle, Handle*) = nullptr;
  int (*isend)(const void*, int, Handle, int, int, Handle, Handle*) = nullptr;
  int (*sendrecv)(const void*, int, Handle, int, int, void*, int, Handle, int, int, Handle,
                  StatusRoom*) = nullptr;
  int (*test)(Handle*, int*, StatusRoom*) = nullptr;
  int (*type_commit)(Handle*) = nullptr;
  int (*type_contiguous)(int, Handle, Handle*) = nullptr;
  int (*type_create_struct)(int, const int*, const Count*, const void*, Handle*) = nullptr;
  int (*type_free)(Handle*) = nullptr;
  int (*type_get_contents)(Handle, int, int, int, int*, Count*, Handle*) = nullptr;
  int (*type_get_envelope)(Handle, int*, int*, int*, int*) = nullptr;
  int (*type_get_extent)(Handle, Count*, Count*) = nullptr;
  int (*type_size_x)(Handle, Count*) = nullptr;
  int (*wait)(Handle*, StatusRoom*) = nullptr;
  // Null before MPI 4.
  int (*sendrecv_c)(const void*, Count, Handle, int, int, void*, Count, Handle, int, int, Handle,
                    StatusRoom*) = nullptr;
  int (*type_get_envelope_c)(Handle, Count*, Count*, Count*, Count*, int*) = nullptr;
};

/// False if that MPI lacks a function. host() may be used once this has returned true.
bool bind_host(const Abi& abi);
const Host& host() noexcept;

/// A call on the program's own objects has returned this, so its error handler has run already.
struct HostError {
  int code = 0;
};

inline void check(int code) {
  if (code != 0) throw HostError{code};
}

int rank_in(Handle comm);
int size_of(Handle comm);
/// Null if `comm` has no such attribute.
void* attribute_of(Handle comm, int key);
/// A key whose attributes are not copied to a duplicate.
int create_key(Host::DeleteAttribute* on_delete);
/// Replaces each of `values` with the largest that any rank has.
void take_maxima(std::span<long long> values, Handle comm);

/// Messages between the processes of the job, on a communicator of our own, by their ranks in
/// MPI_COMM_WORLD. Each of the program's communicators has a tag. Failures throw runtime_error.
class Messenger {
 public:
  Messenger(Handle comm, int tag) noexcept : comm_(comm), tag_(tag) {}

  [[nodiscard]] Handle comm() const noexcept { return comm_; }
  [[nodiscard]] int tag() const noexcept { return tag_; }

  /// These start at once, and are complete after wait().
  void send(std::span<const std::byte> bytes, int to);
  void receive(std::span<std::byte> bytes, int from);
  void wait();
  /// Among `members`, of which this process is number `own`.
  void allgather(std::span<const std::byte> mine, std::span<std::byte> all,
                 std::span<const int> members, std::size_t own);

 private:
  Handle comm_;
  int tag_;
  std::vector<Handle> requests_;
};

/// For a call on our own communicator.
void check_own(int code);

}  // namespace pmpi
