#include "base/environment.hpp"

#include <algorithm>
#include <cstdlib>

#include <fmt/format.h>

#include <verbcast/error.hpp>

#include "base/text.hpp"

namespace verbcast::detail::environment {
namespace {

Error not_understood(const char* name, std::string_view allowed) {
  std::string value(text(name).substr(0, 40));
  std::ranges::replace_if(value, [](char each) { return each < ' ' || each > '~'; }, '?');
  return {Status::invalid_argument, fmt::format("{} takes {}, not '{}'", name, allowed, value)};
}

}  // namespace

std::string_view text(const char* name) noexcept {
  const char* const value = secure_getenv(name);
  return value != nullptr ? trimmed(value) : "";
}

std::string word(const char* name, std::initializer_list<std::string_view> words) {
  std::string value = lower_case(text(name));
  if (value.empty() || std::ranges::find(words, value) != words.end()) return value;
  const auto* const last = words.end() - 1;
  throw not_understood(name, fmt::format("{} or {}", fmt::join(words.begin(), last, ", "), *last));
}

bool is_on(const char* name) {
  const std::string value = word(name, {"1", "true", "yes", "on", "0", "false", "no", "off"});
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::optional<std::uint32_t> number(const char* name, std::uint32_t low, std::uint32_t high) {
  if (text(name).empty()) return std::nullopt;
  if (const auto value = parse_number(text(name), high); value >= low) return value;
  throw not_understood(name, fmt::format("a number from {} to {}", low, high));
}

}  // namespace verbcast::detail::environment
