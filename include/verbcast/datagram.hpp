// What goes into the data path and what comes out of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <verbcast/export.h>
#include <verbcast/address.hpp>
#include <verbcast/error.hpp>
#include <verbcast/group.hpp>

namespace verbcast {

using Bytes = std::span<const std::byte>;

inline Bytes as_bytes(std::string_view text) noexcept { return std::as_bytes(std::span(text)); }
inline std::string_view as_text(Bytes bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// One datagram to send.
struct Message {
  Bytes payload{};
  std::span<const Bytes> rest{};             ///< Further pieces, gathered after `payload`.
  std::optional<std::uint32_t> immediate{};  ///< Travels in the header; in host byte order.

  [[nodiscard]] std::size_t size() const noexcept {
    std::size_t total = payload.size();
    for (const Bytes piece : rest) total += piece.size();
    return total;
  }
};

/// One datagram received. The payload is valid until the endpoint's next receive call;
/// Endpoint::retain() keeps it longer.
struct Datagram {
  Group group{};  ///< As Membership::group() gives it. Of kind `none` for a reply.
  Peer source{};
  Bytes payload{};
  std::optional<std::uint32_t> immediate{};

  [[nodiscard]] bool is_reply() const noexcept { return group.kind() == Group::Kind::none; }
};

/// A send takes messages in order, and stops at the first that it cannot take.
struct VERBCAST_API SendResult {
  std::size_t sent = 0;        ///< How many it took.
  Status status = Status::ok;  ///< `ok` if that is all of them; else why the next was not.
  std::uint32_t limit = 0;     ///< With too_large: the limit in bytes.
  int system_error = 0;        ///< The errno behind the status, if there is one.

  explicit operator bool() const noexcept { return status == Status::ok; }
  /// The status in words, with the limit or the errno.
  [[nodiscard]] std::string message() const;
};

/// Totals since the join. Full joins of one endpoint to one group count the same datagrams.
struct GroupCounters {
  std::uint64_t sent = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received = 0;
  std::uint64_t received_bytes = 0;
};

/// Totals since the endpoint was opened.
struct Counters {
  std::uint64_t sent = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received = 0;
  std::uint64_t received_bytes = 0;
  std::uint64_t losses = 0;  ///< `lost` events.

  std::uint64_t dropped_malformed = 0;   ///< Not a whole frame, or a wrong checksum.
  std::uint64_t dropped_foreign = 0;     ///< Not a UD send, or for another queue pair.
  std::uint64_t dropped_wrong_qkey = 0;  ///< A device drops these itself, unseen.
  std::uint64_t dropped_wrong_pkey = 0;  ///< Likewise.
  std::uint64_t dropped_not_joined = 0;  ///< For a group that was left, or never joined.
  std::uint64_t dropped_own_echo = 0;    ///< Filtered because loopback is off.
  std::uint64_t dropped_too_large = 0;   ///< Larger than a receive buffer.
  /// The socket buffer was full; a burst that the kernel had coalesced counts once. On `verbs` it
  /// stays 0: a device counts those for its whole port, which `verbcast stat` shows. On `shm`:
  /// those that their sender overwrote before they were read.
  std::uint64_t dropped_overflow = 0;
  std::uint64_t dropped_unsent = 0;   ///< Taken by a send, then lost before it left this host.
  std::uint64_t dropped_control = 0;  ///< Unreadable packets on the process's control group.
  std::uint64_t dropped_events = 0;   ///< Events that made way for newer ones, unread.
};

}  // namespace verbcast
