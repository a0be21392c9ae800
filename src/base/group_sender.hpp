// What a group's text says of its sender: `via` and `source`.
#pragma once

#include <optional>
#include <string>

#include <verbcast/address.hpp>

namespace verbcast::detail {

/// A Group is small, and is copied for every datagram. So it holds only a number that stands for
/// these, for the life of the process. 0 stands for none.
struct GroupSender {
  std::string via{};  ///< In the form that ViaAddress::to_string() gives.
  std::optional<IpAddress> source{};

  bool operator==(const GroupSender&) const = default;

  /// Throws Error once the process has used too many.
  [[nodiscard]] std::uint16_t number() const;
  static const GroupSender& of(std::uint16_t number) noexcept;
};

struct ViaAddress {
  static constexpr std::uint16_t usual_port = 4794;

  std::string host;
  std::uint16_t port = usual_port;

  /// Reads HOST, HOST:PORT or [IPV6]:PORT. Throws Error.
  static ViaAddress parse(std::string_view text);
  [[nodiscard]] std::string to_string() const;
};

}  // namespace verbcast::detail
