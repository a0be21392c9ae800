// How an endpoint reports whatever is not a datagram.
#pragma once

#include <cstdint>
#include <string>

#include <verbcast/export.h>
#include <verbcast/error.hpp>
#include <verbcast/group.hpp>

namespace verbcast {

/// Later versions may add kinds. Ignore those that you do not know.
enum class EventKind : std::uint8_t {
  joined = 1,     ///< The membership is accepted and attached. Switches may need a moment more.
  failed = 2,     ///< The join did not succeed.
  left = 3,       ///< The membership was left, or its pending join cancelled.
  lost = 4,       ///< The network ended it. `joined` follows once that is back, but for any:sa.
  conflict = 5,   ///< Somebody else also has the address that `any` gave. The membership goes on.
  writable = 6,   ///< A send had met a full queue, and now there is room.
  completed = 7,  ///< Region::completed() has grown.
};

/// The enumerator's name.
VERBCAST_API const char* to_string(EventKind kind) noexcept;

struct Event {
  EventKind kind = EventKind::joined;
  std::uint64_t id = 0;  ///< Membership::id(), or Region::id() for `completed`; 0 for `writable`.
  Group group{};
  Status status = Status::ok;  ///< For `failed` and `lost`.
  std::string reason{};        ///< For `failed`, `lost` and `conflict`.
};

}  // namespace verbcast
