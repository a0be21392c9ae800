// What the probe prints: a line of "scenario: label: value" for each thing that it observes.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>

namespace probe {

/// Declaring one of these offers it on the command line.
struct Scenario {
  Scenario(const char* name, void (*run)()) noexcept;
};

/// The IPv4 address to work from.
const std::string& own_address();
/// Waits for the test to type a line, and returns it.
std::string await_line();

void note_text(std::string_view label, std::string_view value);
template <typename... Values>
void note(std::string_view label, const Values&... values) {
  std::string text;
  ((text += fmt::format(" {}", values)), ...);
  note_text(label, std::string_view(text).substr(1));
}

std::string errno_name(int error);
/// "0"; "EINVAL" for a returned errno; "-1 EINVAL" for one that was left in `errno`.
std::string outcome(int result);
/// "made", or "null EINVAL".
std::string outcome(const void* object);

// For the steps that only lead up to an observation.
inline void must(int result) {
  if (result != 0) throw std::system_error(result < 0 ? errno : result, std::generic_category());
}
template <typename T>
T* must(T* object) {
  must(object != nullptr ? 0 : -1);
  return object;
}

}  // namespace probe
