// Making errors that name their cause.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <verbcast/error.hpp>

namespace verbcast::detail {

template <typename... Args>
Error make_error(Status status, fmt::format_string<Args...> format, Args&&... args) {
  return {status, fmt::format(format, std::forward<Args>(args)...)};
}

/// Throws Error unless the option `name` is in its range.
template <typename T>
void require_within(const char* name, T value, T low, T high) {
  if (value >= low && value <= high) return;
  throw make_error(Status::invalid_argument, "{} must be from {} to {}, not {}", name, low, high,
                   value);
}

const char* describe(Status status) noexcept;
Status status_of_errno(int error) noexcept;
std::string errno_text(int error);

/// "cannot <action>: <errno in words>".
Error errno_error(std::string_view action, int error = errno);

/// With `\xNN` for all but printable ASCII.
std::string printable(std::string_view text);
/// Text from outside, in quotes and cut to a length that a message can bear.
std::string quoted(std::string_view text);

}  // namespace verbcast::detail
