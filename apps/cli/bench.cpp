// The commands bench send and bench recv.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "session.hpp"
#include "stop.hpp"

namespace cli {
namespace {

struct BenchSendArguments : GroupArguments {
  std::size_t size = 64;
  std::size_t batch = 128;
  std::chrono::nanoseconds seconds = std::chrono::seconds(1);
};

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long a wait may be before we look for a stop.
constexpr auto patience = 20ms;

void report(const GroupArguments& arguments, Session& session, std::uint64_t messages,
            std::uint64_t bytes, Clock::duration elapsed) {
  const double seconds = std::chrono::duration<double>(elapsed).count();
  if (arguments.json) {
    session.output().json(
        {{"event", "result"}, {"messages", messages}, {"seconds", seconds}, {"bytes", bytes}});
  } else {
    const auto rate = [&](std::uint64_t count) {
      return seconds > 0 ? static_cast<double>(count) / seconds : 0;
    };
    session.output().line(fmt::format("{} datagrams in {:.3f} s: {:.0f} a second, {:.1f} Mbit/s",
                                      messages, seconds, rate(messages), rate(bytes) * 8 / 1e6));
  }
  session.output().flush();
  warn_of_drops(session.endpoint().counters());
  session.report_events();
}

Exit run_bench_send(const BenchSendArguments& arguments) {
  Session session(arguments, verbcast::Role::send_only);
  if (const auto exit = session.await_joins()) return *exit;
  const std::vector<std::byte> payload(arguments.size, std::byte{'x'});
  const std::vector<verbcast::Message> batch(arguments.batch, {.payload = payload});

  const Clock::time_point start = Clock::now();
  while (!stop::requested() && Clock::now() - start < arguments.seconds) {
    const verbcast::SendResult result = session.first().send(batch);
    if (result.status == verbcast::Status::queue_full) {
      session.endpoint().wait_writable(patience);
    } else if (!result) {
      session.expect_outage(result);
      session.report_events(patience);
    }
  }
  session.drain();
  const Clock::duration elapsed = Clock::now() - start;
  const verbcast::Counters counters = session.endpoint().counters();
  const std::uint64_t left = counters.sent - counters.dropped_unsent;
  report(arguments, session, left, left * arguments.size, elapsed);
  return Exit::done;
}

Exit run_bench_recv(const GroupArguments& arguments) {
  Session session(arguments, verbcast::Role::full);
  if (const auto exit = session.await_joins()) return *exit;

  std::optional<Clock::time_point> first;
  Clock::time_point last;
  while (!stop::requested()) {
    if (!session.endpoint().receive_batch(patience).empty()) {
      last = Clock::now();
      first = first.value_or(last);
    } else if (first && Clock::now() - last >= 1s) {
      break;
    } else {
      session.report_events();
    }
  }
  const verbcast::Counters counters = session.endpoint().counters();
  report(arguments, session, counters.received, counters.received_bytes,
         last - first.value_or(last));
  return Exit::done;
}

}  // namespace

void declare_bench(CommandSet& commands) {
  CommandSet bench = commands.add_set("bench", "Measure the datagram rate");
  auto [send, to_send] = bench.add("send", "Send datagrams as fast as possible", run_bench_send);
  send.groups(to_send.groups, false)
      .integer<std::uint16_t>("--size", "Bytes in each [64]", to_send.size)
      .integer<std::uint16_t>("--batch", "Datagrams in each call [128]", to_send.batch, 1)
      .seconds("--seconds", "For how long [1]", to_send.seconds);
  auto [recv, to_recv] =
      bench.add("recv", "Count datagrams, and end one second after the last", run_bench_recv);
  recv.groups(to_recv.groups, false);
}

}  // namespace cli
