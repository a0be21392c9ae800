// Findings, as text or as JSON. Each is printed as it is made, since a trial may take seconds.
#pragma once

#include <string_view>

#include "../console.hpp"
#include "finding.hpp"

namespace cli::doctor {

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void add(std::string_view check, const Finding& finding);
  /// The last line. `subject` is null if there is no such interface.
  void finish(const Subject* subject);
  [[nodiscard]] bool has_failure() const noexcept { return failures_ > 0; }

 private:
  void print(std::string_view check, std::string_view verdict, std::string_view text);

  bool json_;
  Output output_;
  int failures_ = 0;
  int warnings_ = 0;
};

}  // namespace cli::doctor
