// How calls fail: set-up calls throw Error, and the data path returns a Status.
#pragma once

#include <string>
#include <system_error>
#include <type_traits>

#include <verbcast/export.h>

namespace verbcast {

/// The C API returns the same numbers, negated.
enum class Status : int {
  ok = 0,
  invalid_argument = 1,    ///< A malformed group, address or option.
  no_such_interface = 2,   ///< Nothing on this host has that name or address.
  network_down = 3,        ///< The interface is down, or lacks the address that is needed.
  unsupported = 4,         ///< This fabric or device cannot do it.
  key_mismatch = 5,        ///< The group's Q_Key or P_Key is not the endpoint's.
  range_full = 6,          ///< Every address that `any` could give is in use.
  no_resources = 7,        ///< Locked memory, descriptors or the device's groups ran out.
  timed_out = 8,           ///< The timeout came first.
  queue_full = 9,          ///< Nothing is wrong: send again once there is room.
  too_large = 10,          ///< The payload is above the limit.
  not_joined = 11,         ///< The membership is pending, or has ended.
  closed = 12,             ///< The endpoint is gone, or belongs to the parent of this process.
  system = 13,             ///< The kernel or rdma-core refused for another reason.
  permission_denied = 14,  ///< This user may not open the device or file, or has the wrong key.
  no_such_group = 15,      ///< The InfiniBand group does not exist, and this join cannot create it.
  group_mismatch = 16,     ///< It exists with other parameters than those asked for.
};

VERBCAST_API const std::error_category& status_category() noexcept;

inline std::error_code make_error_code(Status status) noexcept {
  return {static_cast<int>(status), status_category()};
}

/// The one exception of the library, apart from std::bad_alloc. what() names the cause and, where
/// there is one, the cure. It holds no control characters, whatever the input was.
class VERBCAST_API Error : public std::system_error {
 public:
  Error(Status status, const std::string& message);

  [[nodiscard]] Status status() const noexcept { return static_cast<Status>(code().value()); }
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // A string whose copy cannot throw.
};

}  // namespace verbcast

template <>
struct std::is_error_code_enum<verbcast::Status> : std::true_type {};
