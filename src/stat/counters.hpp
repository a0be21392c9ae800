// The counters by name. The names are those of the fields, and the keys of `verbcast stat`.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include <verbcast/stream.hpp>

namespace verbcast::detail {

/// Off only in the benchmark that measures what counting costs.
#ifdef VERBCAST_UNCOUNTED
constexpr bool counting = false;
#else
constexpr bool counting = true;
#endif

template <typename Set>
using CounterName = std::pair<const char*, std::uint64_t Set::*>;

/// Does not compile unless `names` has as many counters as `Set`.
template <typename Set, std::size_t Count>
  requires(Count * sizeof(std::uint64_t) == sizeof(Set))
constexpr auto all_counters(const CounterName<Set> (&names)[Count]) {
  return std::to_array(names);
}

inline constexpr auto endpoint_counters = all_counters<Counters>({
    {"sent", &Counters::sent},
    {"sent_bytes", &Counters::sent_bytes},
    {"received", &Counters::received},
    {"received_bytes", &Counters::received_bytes},
    {"losses", &Counters::losses},
    {"dropped_malformed", &Counters::dropped_malformed},
    {"dropped_foreign", &Counters::dropped_foreign},
    {"dropped_wrong_qkey", &Counters::dropped_wrong_qkey},
    {"dropped_wrong_pkey", &Counters::dropped_wrong_pkey},
    {"dropped_not_joined", &Counters::dropped_not_joined},
    {"dropped_own_echo", &Counters::dropped_own_echo},
    {"dropped_too_large", &Counters::dropped_too_large},
    {"dropped_overflow", &Counters::dropped_overflow},
    {"dropped_unsent", &Counters::dropped_unsent},
    {"dropped_control", &Counters::dropped_control},
    {"dropped_events", &Counters::dropped_events},
});

inline constexpr auto group_counters = all_counters<GroupCounters>({
    {"sent", &GroupCounters::sent},
    {"sent_bytes", &GroupCounters::sent_bytes},
    {"received", &GroupCounters::received},
    {"received_bytes", &GroupCounters::received_bytes},
});

inline constexpr auto stream_counters = all_counters<StreamCounters>({
    {"messages", &StreamCounters::messages},
    {"message_bytes", &StreamCounters::message_bytes},
    {"packets", &StreamCounters::packets},
    {"packet_bytes", &StreamCounters::packet_bytes},
    {"retransmissions", &StreamCounters::retransmissions},
    {"parities", &StreamCounters::parities},
    {"reports", &StreamCounters::reports},
    {"dropped_malformed", &StreamCounters::dropped_malformed},
    {"dropped_foreign", &StreamCounters::dropped_foreign},
    {"dropped_unneeded", &StreamCounters::dropped_unneeded},
    {"dropped_wrong_key", &StreamCounters::dropped_wrong_key},
    {"dropped_tampered", &StreamCounters::dropped_tampered},
    {"dropped_replayed", &StreamCounters::dropped_replayed},
});

inline StreamCounters sum(StreamCounters a, const StreamCounters& b) noexcept {
  for (const auto& [name, field] : stream_counters) a.*field += b.*field;
  return a;
}

}  // namespace verbcast::detail
