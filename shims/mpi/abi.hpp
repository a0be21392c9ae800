// The binary interfaces that this library knows: Open MPI's, MPICH's, and the standard's.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>

namespace pmpi {

/// A communicator, datatype or other handle. It is a pointer or an int, and either travels in one
/// register or one stack slot, so one set of functions serves every MPI.
using Handle = std::intptr_t;
/// MPI_Count and MPI_Aint.
using Count = std::int64_t;
static_assert(sizeof(Handle) == 8 && std::endian::native == std::endian::little,
              "turn VERBCAST_BUILD_MPI off on this platform");

struct Abi {
  bool int_handles = false;
  /// It sets a communicator's collectives up in their first call, and waits for all ranks there.
  bool sets_up_lazily = false;
  Handle comm_null = 0, comm_world = 0, comm_self = 0;
  Handle type_null = 0, byte = 0, packed = 0, long_long = 0;
  Handle op_max = 0, errors_return = 0;
  std::intptr_t in_place = 0;
  int tag_ub_key = 0;
  int error_other = 0, error_no_memory = 0;
  int combiner_named = 0, combiner_dup = 0, combiner_contiguous = 0;
  std::array<int, 3> combiners_f90{};

  /// Of a handle that came as an argument: the bits above an int are undefined.
  [[nodiscard]] Handle clean(Handle handle) const noexcept {
    return int_handles ? static_cast<std::int32_t>(handle) : handle;
  }
  /// A handle in the program's memory.
  [[nodiscard]] Handle load(const void* place) const noexcept {
    return int_handles ? *static_cast<const std::int32_t*>(place)
                       : *static_cast<const Handle*>(place);
  }
};

inline constexpr int undefined_rank = -32766;  ///< MPI_UNDEFINED, in all three.

/// That of the MPI which is loaded, or none. Sets `name` to what that MPI calls itself.
std::optional<Abi> identify_mpi(std::string& name);

}  // namespace pmpi
