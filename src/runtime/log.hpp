// Writing to the log of <verbcast/log.hpp>. A line that is off costs one load and one branch.
#pragma once

#include <atomic>

#include <fmt/core.h>

#include <verbcast/log.hpp>
#include <verbcast/stream.hpp>

namespace verbcast::detail {

inline constinit std::atomic<LogLevel> log_level{LogLevel::off};

inline bool logs(LogLevel level) noexcept {
  return log_level.load(std::memory_order_relaxed) >= level;
}

/// Takes the level from VERBCAST_LOG, unless the program has set a handler. Throws Error.
void read_log_level();

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept;

/// The arguments are evaluated even if the line is off, so pass addresses and ids as they are.
template <typename... Args>
void log_line(LogLevel level, fmt::format_string<const Args&...> format,
              const Args&... arguments) noexcept {
  if (logs(level)) [[unlikely]]
    write_log(level, format, fmt::make_format_args(arguments...));
}

struct PlainFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
};
struct AddressFormatter : PlainFormatter {
  static auto format(const auto& address, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", address.to_string());
  }
};
struct IdFormatter : PlainFormatter {
  static auto format(auto id, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{:016x}", static_cast<std::uint64_t>(id));
  }
};

}  // namespace verbcast::detail

template <>
struct fmt::formatter<verbcast::Group> : verbcast::detail::AddressFormatter {};
template <>
struct fmt::formatter<verbcast::IpAddress> : verbcast::detail::AddressFormatter {};
template <>
struct fmt::formatter<verbcast::Peer> : verbcast::detail::AddressFormatter {};
template <>
struct fmt::formatter<verbcast::ReceiverId> : verbcast::detail::IdFormatter {};
template <>
struct fmt::formatter<verbcast::StreamId> : verbcast::detail::IdFormatter {};
