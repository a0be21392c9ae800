// Reading what users type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace verbcast::detail {

/// Without the white space around it, and without a leading byte order mark.
std::string_view trimmed(std::string_view text) noexcept;
std::string lower_case(std::string_view text);

/// Decimal, or hexadecimal after "0x". Empty unless all of `text` is a number up to `max`.
std::optional<std::uint32_t> parse_number(std::string_view text, std::uint32_t max) noexcept;

}  // namespace verbcast::detail
