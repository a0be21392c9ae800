// The checks that do the real thing, on a group that nobody else uses.
#pragma once

#include <optional>

#include "finding.hpp"

namespace cli::doctor {

/// Both calls throw CutShort at a stop.
class Trial {
 public:
  explicit Trial(const Subject& subject) : subject_(subject) {}

  Finding join();
  /// After a join that succeeded: listens for its own datagrams, a small and a full-sized one.
  Finding send();

 private:
  const Subject& subject_;
  std::optional<verbcast::Endpoint> endpoint_;
  verbcast::Membership member_;
};

}  // namespace cli::doctor
