#pragma once

#include <rapidcheck.h>

#include "sim/host.hpp"

namespace verbcast::test {

/// Within a RapidCheck property: any faults, and any speed.
inline Path arbitrary_path() {
  using namespace std::chrono_literals;
  const auto percent = [](int most) { return *rc::gen::inRange(0, most + 1) / 100.0; };
  return {.loss = percent(20),
          .burst_loss = percent(80),
          .duplication = percent(10),
          .corruption = percent(3),
          .delay = 1us * *rc::gen::inRange(1, 5000),
          .jitter = 1us * *rc::gen::inRange(0, 2000),
          .mbit = static_cast<double>(*rc::gen::element(10, 100, 10'000)),
          .queue_bytes = *rc::gen::element(8'000U, 64'000U, 1'000'000U)};
}

}  // namespace verbcast::test
