// Asking the running endpoints for their reports. docs/wire-formats.md has the exchange.
#pragma once

#include <chrono>
#include <vector>

#include <nlohmann/json.hpp>

#include "../console.hpp"

namespace cli {

struct Survey {
  std::chrono::steady_clock::time_point taken;
  std::vector<Json> reports;  ///< By process, and then by endpoint.
  std::vector<int> silent;    ///< The processes that have an endpoint that did not answer.
};

/// Of this user's processes in this network namespace; for root, of everybody's. It waits a
/// second for those that do not answer.
Survey take_survey();

/// Puts "rates", a second, beside each "counters". What `earlier` lacks had counted nothing then,
/// unless it was silent: then its rates are empty.
void add_rates(Survey& survey, const Survey& earlier);

}  // namespace cli
