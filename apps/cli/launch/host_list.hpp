// Lists of hosts in Slurm's notation: "gpu[01-16],admin@login2".
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace cli::launch {

/// Hosts as ssh takes them, each once, in the order in which they were first named.
class HostList {
 public:
  static constexpr std::size_t max_hosts = 4096;
  /// That of a receiver's name.
  static constexpr std::size_t max_name = 128;

  /// Adds entries that commas or white space separate. Each is [USER@]HOST[:SLOTS], where HOST may
  /// have ranges in brackets. Throws Error (invalid_argument), which names the entry.
  void add(std::string_view list);

  [[nodiscard]] const std::vector<std::string>& names() const noexcept { return names_; }
  [[nodiscard]] bool contains(std::string_view name) const;

 private:
  void add_entry(std::string_view entry);

  std::vector<std::string> names_;
  std::unordered_set<std::string> known_;    // The names, with the host in lower case.
  std::unordered_set<std::string> entries_;  // So that a repeated range is expanded only once.
};

/// Splits at any of `separators` that is outside brackets, and leaves out empty pieces.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// The reverse of HostList::add(), for messages: "gpu[01-03,07],login2".
std::string folded(std::span<const std::string> names);

}  // namespace cli::launch
