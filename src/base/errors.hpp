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

const char* describe(Status status) noexcept;
Status status_of_errno(int error) noexcept;
std::string errno_text(int error);

/// "cannot <action>: <errno in words>".
Error errno_error(std::string_view action, int error = errno);

/// Text from outside, in quotes and cut to a length that a message can bear.
std::string quoted(std::string_view text);

}  // namespace verbcast::detail
