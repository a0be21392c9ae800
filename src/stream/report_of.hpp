// A stream's part of what its endpoint tells `verbcast stat`.
#pragma once

#include <span>

#include <fmt/core.h>

#include "base/counters.hpp"
#include "base/json_object.hpp"

namespace verbcast::detail {

inline JsonObject report_of(const char* role, std::uint64_t id, const StreamCounters& counters) {
  JsonObject report;
  report.add("role", role)
      .add("id", fmt::format("{:016x}", id))
      .add("counters", JsonObject().add_all(stream_counters, counters));
  return report;
}

/// `receivers` has the slowest first.
inline JsonObject report_of(std::uint64_t id, const StreamCounters& counters,
                            std::span<const ReceiverStatus> receivers) {
  JsonObject report = report_of("sender", id, counters);
  report.add("receivers", receivers.size());
  if (receivers.empty()) return report;
  const ReceiverStatus& slowest = receivers.front();
  report.add("slowest",
             JsonObject()
                 .add("name", slowest.name)
                 .add("source", slowest.address.to_string())
                 .add("packets_behind", slowest.packets_behind)
                 .add("rate", slowest.rate)
                 .add("round_trip_ns", static_cast<std::uint64_t>(slowest.round_trip.count())));
  return report;
}

}  // namespace verbcast::detail
