// <verbcast/team.h>.
#include <verbcast/team.h>

#include <numeric>

#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;

struct verbcast_team {
  Team team;
};

namespace {

template <typename Start>
int start(verbcast_team* team, std::uint64_t* ticket, Start begin) noexcept {
  return guarded([&] {
    std::uint64_t& result = required(ticket, "ticket");
    result = static_cast<std::uint64_t>(begin(required(team, "team").team));
  });
}

std::span<std::byte> buffer_at(void* first, std::size_t size) {
  return {static_cast<std::byte*>(first), bytes_at(first, size).size()};
}

}  // namespace

int verbcast_team_open(size_t rank, size_t ranks, verbcast_exchange exchange, void* context,
                       const verbcast_team_options* options, verbcast_team** team) {
  return guarded([&] {
    auto& result = required(team, "team");
    const verbcast_team_options from = read_options(options);
    TeamOptions to{.endpoint = to_cpp(from.endpoint)};
    if (from.group != nullptr) to.group = Group::parse(from.group);
    if (from.window != 0) to.window = from.window;
    if (from.timeout_ms != 0) to.timeout = std::chrono::milliseconds(from.timeout_ms);
    if (from.key != nullptr) to.key = to_cpp(*from.key);
    const auto call = [&, &function = required(exchange, "exchange")](Bytes mine,
                                                                      std::span<std::byte> all) {
      const int code = function(context, mine.data(), all.data(), mine.size());
      if (code != 0) throw detail::make_error(Status::system, "the exchange failed with {}", code);
    };
    result = new verbcast_team{Team(rank, ranks, call, to)};
  });
}

void verbcast_team_close(verbcast_team* team) { delete team; }

int verbcast_team_group(const verbcast_team* team, verbcast_group* group) {
  return guarded(
      [&] { required(group, "group") = to_c(required(team, "team").team.membership().group()); });
}

int verbcast_team_fd(verbcast_team* team) {
  return guarded([&] { return required(team, "team").team.fd(); });
}

int verbcast_team_counters(const verbcast_team* team, verbcast_stream_counters* sent,
                           verbcast_stream_counters* received) {
  return guarded([&] {
    const TeamCounters counters = required(team, "team").team.counters();
    write_counters(sent, counters.sent);
    write_counters(received, counters.received);
  });
}

int verbcast_team_broadcast(verbcast_team* team, void* data, size_t size, size_t root,
                            uint64_t* ticket) {
  return start(team, ticket, [&](Team& it) { return it.broadcast(buffer_at(data, size), root); });
}

int verbcast_team_allgather(verbcast_team* team, const void* mine, void* all, size_t size,
                            uint64_t* ticket) {
  return start(team, ticket, [&](Team& it) {
    return it.allgather(bytes_at(mine, size), buffer_at(all, size * it.size()));
  });
}

int verbcast_team_allgatherv(verbcast_team* team, const void* mine, void* all, const size_t* sizes,
                             uint64_t* ticket) {
  return start(team, ticket, [&](Team& it) {
    const std::span each(&required(sizes, "sizes"), it.size());
    return it.allgather(bytes_at(mine, each[it.rank()]),
                        buffer_at(all, std::reduce(each.begin(), each.end())), each);
  });
}

int verbcast_team_barrier(verbcast_team* team, uint64_t* ticket) {
  return start(team, ticket, [](Team& it) { return it.barrier(); });
}

int verbcast_team_wait(verbcast_team* team, uint64_t ticket, int64_t timeout) {
  return guarded([&] {
    Team& it = required(team, "team").team;
    const bool in_time = it.wait(Ticket{ticket}, std::chrono::nanoseconds(timeout));
    // A program that only tests does so in a loop.
    return timeout <= 0 ? code_of_wait(in_time) : code_of_wait(in_time, it);
  });
}

int verbcast_team_flush(verbcast_team* team, int64_t timeout) {
  return guarded([&] {
    Team& it = required(team, "team").team;
    return code_of_wait(it.flush(std::chrono::nanoseconds(timeout)), it);
  });
}

int verbcast_team_degraded_at(const verbcast_team* team, uint64_t* ticket) {
  return guarded([&] {
    required(ticket, "ticket") =
        static_cast<std::uint64_t>(required(team, "team").team.degraded_at().value_or(Ticket{}));
  });
}
