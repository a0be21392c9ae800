// Reading settings from the environment, in one way for the library, the command and the shims.
//
// White space around a value does not count, nor does case in a word, and an empty variable is one
// that is not set. A value that is not understood throws an Error that names it and its variable.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace verbcast::detail::environment {

std::string_view text(const char* name) noexcept;
/// One of `words`, which are in lower case; or empty.
std::string word(const char* name, std::initializer_list<std::string_view> words);
/// 1, true, yes or on; against 0, false, no, off or nothing.
bool is_on(const char* name);
/// Decimal, or hexadecimal after "0x".
std::optional<std::uint32_t> number(const char* name, std::uint32_t low, std::uint32_t high);

}  // namespace verbcast::detail::environment
