// The subnet's table of groups. No I/O and no clock.
#pragma once

#include <memory>
#include <optional>

#include "sa/exchange.hpp"

namespace verbcast::detail::sa {

struct Listing {
  std::uint64_t sm_key = 0;
  bool done = false;
  GroupTable table{};
  std::optional<Error> error{};
};

/// Filled in as the replies come.
std::shared_ptr<Listing> start_listing(Exchange& exchange, std::uint64_t sm_key);

}  // namespace verbcast::detail::sa
