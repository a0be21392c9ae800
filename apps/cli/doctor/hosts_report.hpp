// The findings of many hosts, and who hears whom, as text or as JSON.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "../console.hpp"
#include "finding.hpp"

namespace cli::doctor {

/// Hosts are known by their index in `names`.
class HostsReport {
 public:
  HostsReport(std::span<const std::string> names, bool json) : names_(names), json_(json) {}

  void add(std::size_t host, const std::string& check, const Finding& finding);
  /// `heard[to][from]` has the probes that arrived between two of `members`. The row of a member
  /// that was lost meanwhile is empty.
  void add_hearing(std::vector<std::size_t> members, std::vector<std::vector<std::uint8_t>> heard);
  void finish(const std::string& interface);

  [[nodiscard]] bool has_failure() const noexcept { return failures_ > 0; }

 private:
  /// A warning or a failure, with all the hosts that have it in the same words.
  struct Trouble {
    std::string check;
    Finding finding;
    std::vector<std::string> hosts{};
  };

  /// The members whose `probe` has, or has not, reached member `to`.
  [[nodiscard]] std::vector<std::string> senders(std::size_t to, std::uint8_t probe,
                                                 bool arrived) const;
  void judge_hearing(std::size_t to);
  void print_matrix();

  std::span<const std::string> names_;
  bool json_;
  Output output_;
  std::vector<Trouble> troubles_;
  std::vector<std::size_t> members_;
  std::vector<std::vector<std::uint8_t>> heard_;
  int failures_ = 0;
  int warnings_ = 0;
};

}  // namespace cli::doctor
