// Findings, as text or as JSON. Each is printed as it is made, since a trial may take seconds.
#pragma once

#include <functional>
#include <string_view>

#include "../console.hpp"
#include "finding.hpp"

namespace cli::doctor {

/// The `check` event.
Json check_event(std::string_view check, const Finding& finding);

class Report {
 public:
  using Sink = std::function<void(std::string_view check, const Finding& finding)>;

  explicit Report(bool json) : json_(json) {}
  /// One that prints nothing, and hands each finding to `sink`.
  explicit Report(Sink sink) : sink_(std::move(sink)) {}

  void add(std::string_view check, const Finding& finding);
  /// The last line. `subject` is null if there is no such interface.
  void finish(const Subject* subject);
  [[nodiscard]] bool has_failure() const noexcept { return failures_ > 0; }

 private:
  void print(std::string_view check, std::string_view verdict, std::string_view text);

  bool json_ = false;
  Sink sink_;
  Output output_;
  int failures_ = 0;
  int warnings_ = 0;
};

}  // namespace cli::doctor
