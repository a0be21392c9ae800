#include "jobs.hpp"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include <fmt/core.h>

#include "../console.hpp"
#include "../stop.hpp"
#include "base/bytes.hpp"

namespace cli::selftest {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using verbcast::Bytes;

constexpr auto job_patience = 20s;
constexpr auto slice = 50ms;

/// Every message of the stream, and the team's broadcast.
Bytes test_pattern() {
  static const std::vector<std::byte> bytes = [] {
    std::vector<std::byte> made(std::size_t{128} << 10);
    for (std::size_t i = 0; i < made.size(); ++i) made[i] = static_cast<std::byte>(i % 251);
    return made;
  }();
  return bytes;
}

/// Repeats `attempt`, which waits a little itself.
void await(const std::string& what, const std::stop_token& token, auto attempt) {
  for (const auto deadline = Clock::now() + job_patience; !attempt();) {
    if (stop::requested() || token.stop_requested()) throw CutShort("while waiting for " + what);
    if (Clock::now() > deadline) throw std::runtime_error("no end of waiting for " + what);
  }
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// A team's Exchange, over datagrams. A thread repeats all of this rank's parts, since no rank
/// knows when the others have them.
class Bootstrap {
 public:
  Bootstrap(const TeamPlace& place, const verbcast::Group& home,
            const verbcast::EndpointOptions& options)
      : place_(place),
        endpoint_(options),
        member_(endpoint_.join(home)),
        thread_([this](const std::stop_token& token) { repeat(token); }) {}

  void exchange(Bytes mine, std::span<std::byte> all, const std::stop_token& token) {
    std::unique_lock lock(mutex_);
    const std::uint64_t step = steps_++;
    parts_[{step, place_.rank}] = verbcast::as_text(mine);
    for (std::size_t rank = 0; rank < place_.size; ++rank) {
      await(fmt::format("rank {}", rank), token, [&] {
        return changed_.wait_for(lock, slice, [&] { return parts_.contains({step, rank}); });
      });
      parts_[{step, rank}].copy(reinterpret_cast<char*>(&all[rank * mine.size()]), mine.size());
    }
  }

 private:
  void repeat(const std::stop_token& token) {
    for (auto due = Clock::now(); !token.stop_requested();) {
      const auto batch = endpoint_.receive_batch(due - Clock::now());
      const std::scoped_lock lock(mutex_);
      for (const verbcast::Datagram& each : batch) {
        const auto note = read_note(each.payload);
        if (note && note->kind == Note::Kind::part && note->number == place_.team &&
            note->from < place_.size && note->serial <= steps_)
          parts_.try_emplace({note->serial, note->from}, note->text);
      }
      changed_.notify_all();
      if (Clock::now() < due) continue;
      due = Clock::now() + slice;
      // No rank is more than one step behind another.
      for (std::uint64_t step = steps_ - std::min<std::uint64_t>(steps_, 2); step < steps_;
           ++step) {
        const Note part{Note::Kind::part, step, place_.rank, place_.team,
                        parts_[{step, place_.rank}]};
        member_.send(verbcast::as_bytes(to_bytes(part)));
      }
    }
  }

  TeamPlace place_;
  verbcast::Endpoint endpoint_;
  verbcast::Membership member_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t steps_ = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::string> parts_;  // By step and rank.
  std::jthread thread_;
};

}  // namespace

std::string send_stream(verbcast::StreamSender& sender, std::size_t receivers) {
  await("the receivers", {}, [&] { return sender.wait_writable(slice); });
  const auto start = Clock::now();
  while (seconds_since(start) < 2 && !stop::requested()) {
    if (!sender.send(test_pattern())) sender.wait_writable(slice);
  }
  sender.finish();
  await("the end of the stream", {}, [&] { return sender.wait_finished(slice); });
  const double seconds = seconds_since(start);

  std::size_t confirmed = 0;
  while (const auto event = sender.next_event()) {
    if (event->kind == verbcast::SenderEvent::Kind::confirmed) ++confirmed;
    if (!event->reason.empty())
      throw std::runtime_error(
          fmt::format("{} {}: {}", event->name, to_string(event->kind), event->reason));
  }
  if (confirmed < receivers) throw std::runtime_error("not all receivers have confirmed it");
  const verbcast::StreamCounters counters = sender.counters();
  return fmt::format("{:.4g} Gbit/s, with {} repairs in {} packets",
                     static_cast<double>(counters.message_bytes) * 8e-9 / seconds,
                     counters.retransmissions + counters.parities, counters.packets);
}

void receive_stream(const verbcast::Group& group, const verbcast::EndpointOptions& options,
                    const std::stop_token& stop) {
  using Kind = verbcast::Delivery::Kind;
  verbcast::StreamReceiver receiver(group,
                                    {.endpoint = options, .max_message = test_pattern().size()});
  await("a stream", stop, [&] {
    return std::ranges::any_of(receiver.receive(slice), [&](const verbcast::Delivery& each) {
      const bool is_wrong = each.kind == Kind::gap ||
                            (each.kind == Kind::message &&
                             verbcast::as_text(each.payload) != verbcast::as_text(test_pattern()));
      if (is_wrong) receiver.leave(each.stream, "it got wrong data");
      return is_wrong || each.kind >= Kind::ended;
    });
  });
  receiver.flush(1s);
}

Note team_request(std::span<const std::uint64_t> servers) {
  Note request{.kind = Note::Kind::team, .number = random_id()};
  for (const std::uint64_t each : servers) request.text += fmt::format("{:016x}", each);
  return request;
}

std::optional<TeamPlace> place_in_team(const Note& request, std::uint64_t server) {
  constexpr std::size_t digits = 16;
  const std::size_t place = request.text.find(fmt::format("{:016x}", server));
  if (place == std::string::npos || place % digits != 0) return std::nullopt;
  return TeamPlace{request.number, 1 + (place / digits), 1 + (request.text.size() / digits)};
}

std::string run_team(const TeamPlace& place, const verbcast::Group& home,
                     const verbcast::EndpointOptions& options, const std::stop_token& stop) {
  Bootstrap bootstrap(place, home, options);
  verbcast::Team team(
      place.rank, place.size,
      [&](Bytes mine, std::span<std::byte> all) { bootstrap.exchange(mine, all, stop); },
      {.endpoint = options});
  const auto complete = [&](verbcast::Ticket ticket) {
    await("a collective", stop, [&] { return team.wait(ticket, slice); });
  };

  constexpr int barriers = 50;
  complete(team.barrier());
  const auto start = Clock::now();
  for (int each = 0; each < barriers; ++each) complete(team.barrier());
  const double barrier_seconds = seconds_since(start) / barriers;

  std::vector<std::byte> data(test_pattern().size());
  if (place.rank == 0) verbcast::detail::append(data.data(), test_pattern());
  complete(team.broadcast(data, 0));
  const std::array verdict{static_cast<std::byte>(std::ranges::equal(data, test_pattern()))};
  std::vector<std::byte> verdicts(place.size);
  complete(team.allgather(verdict, verdicts));
  team.flush(1s);
  if (std::ranges::count(verdicts, std::byte{1}) != std::ssize(verdicts))
    throw std::runtime_error("a rank got wrong data");
  if (team.degraded_at()) throw std::runtime_error("multicast stopped arriving");
  return fmt::format(
      "{} ranks; a broadcast and an allgather are right, and a barrier takes {:.1f} µs", place.size,
      1e6 * barrier_seconds);
}

}  // namespace cli::selftest
