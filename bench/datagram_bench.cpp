// One side of one measurement; datagrams.py starts the sides and compares them.
//
//     datagram_bench ROLE TRANSPORT SOURCE SIZE BATCH SECONDS
//
// It prints "ready" once it has joined, and then its one figure.
#include <algorithm>
#include <ctime>
#include <iostream>
#include <map>
#include <utility>
#include <vector>

#include <verbcast/verbcast.hpp>

#include "transport.hpp"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// So that nothing runs for ever if its other side has failed.
constexpr Seconds patience = 30s;
constexpr Seconds silence = 300ms;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

/// Datagrams sent a second.
double blast(bench::Transport& transport, std::size_t batch, Seconds duration) {
  double sent = 0;
  const auto start = Clock::now();
  for (; Clock::now() - start < duration; sent += static_cast<double>(batch)) transport.send();
  return sent / Seconds(Clock::now() - start).count();
}

/// Datagrams received a second, from the first to the last.
double sink(bench::Transport& transport, bool answer, bool spin) {
  const std::size_t calls_per_look = spin ? 1024 : 16;
  const auto start = Clock::now();
  while (transport.receive() == 0) {
    if (Clock::now() - start > patience) throw std::runtime_error("nothing came");
  }
  const auto first = Clock::now();
  auto last = first;
  std::size_t count = 0;
  std::size_t counted = 0;
  for (std::size_t got = 1, calls = 0; last - first < patience; got = transport.receive()) {
    if (got > 0 && answer) transport.send();
    count += got;
    // A clock read for each datagram would weigh on the transport that gets them one at a time.
    if ((got > 0 || spin) && calls++ % calls_per_look != 0) continue;
    if (std::exchange(counted, count) != count && (got > 0 || spin)) last = Clock::now();
    if (Clock::now() - last > silence) break;
  }
  return static_cast<double>(count) / Seconds(last - first).count();
}

/// The median round trip in microseconds. Where the clock would weigh on it, several are timed as
/// one.
double ping(bench::Transport& transport, Seconds duration, int at_a_time) {
  std::vector<double> trips;
  trips.reserve(1'000'000);
  for (const auto start = Clock::now(); Clock::now() - start < duration;) {
    const auto sent = Clock::now();
    for (int trip = 0; trip < at_a_time; ++trip) {
      transport.send();
      for (unsigned polls = 1; transport.receive() == 0; ++polls) {
        if (polls % 4096 == 0 && Clock::now() - sent > patience)
          throw std::runtime_error("no answer came");
      }
    }
    trips.push_back(Seconds(Clock::now() - sent).count() * 1e6 / at_a_time);
  }
  return median(trips);
}

/// Datagrams a second that one thread sends and takes back, by the median batch. With no second
/// process to wait for, that is steady enough to show a difference of 1%.
double circle(bench::Transport& transport, std::size_t batch, Seconds duration) {
  std::vector<double> times;
  for (const auto start = Clock::now(); Clock::now() - start < duration;) {
    const auto sent = Clock::now();
    transport.send();
    for (std::size_t got = transport.receive(); got < batch; got += transport.receive()) {
      if (Clock::now() - sent > patience) throw std::runtime_error("a datagram was lost");
    }
    times.push_back(Seconds(Clock::now() - sent).count());
  }
  return static_cast<double>(batch) / median(times);
}

/// Milliseconds from opening an endpoint to having joined `any`.
double claim(const std::string& source) {
  const auto start = Clock::now();
  verbcast::Endpoint endpoint({.interface = source});
  auto member = endpoint.join(verbcast::Group::any());
  member.wait(10s);
  return Seconds(Clock::now() - start).count() * 1e3;
}

/// The percentage of a core that a process takes while it waits in `group` and nothing comes.
double idle(const std::string& source, const char* group, Seconds duration) {
  verbcast::Endpoint endpoint({.interface = source});
  auto member = endpoint.join(verbcast::Group::parse(group));
  member.wait(10s);
  const std::clock_t before = std::clock();
  endpoint.receive_batch(std::chrono::duration_cast<std::chrono::nanoseconds>(duration));
  return 100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / duration.count();
}

double measure(const std::vector<std::string>& words) {
  const std::string& role = words.at(1);
  const Seconds duration(std::stod(words.at(6)));
  const char* const there = "239.1.0.1";
  const char* const back = "239.1.0.2";
  bench::Setup setup{words.at(3),
                     "",
                     "",
                     std::stoul(words.at(4)),
                     std::stoul(words.at(5)),
                     role == "ping" || role == "pong"};
  if (role == "claim") return claim(setup.source);
  if (role == "idle-member") return idle(setup.source, there, duration);
  if (role == "idle-owner") return idle(setup.source, "any", duration);

  if (role == "circle") {
    setup.send_to = setup.receive_from = there;
    setup.spin = true;
    return circle(*bench::ours(setup), setup.batch, duration);
  }

  const bool leads = role == "blast" || role == "ping";
  (leads ? setup.send_to : setup.receive_from) = there;
  if (setup.spin) (leads ? setup.receive_from : setup.send_to) = back;
  const bool answers = setup.spin;
  setup.spin = setup.spin || setup.source == "local";
  const std::map<std::string, decltype(&bench::ours)> transports{
      {"plain", bench::plain_udp},  {"segmented", bench::segmented_udp},
      {"verbs", bench::bare_verbs}, {"ring", bench::bare_ring},
      {"line", bench::bare_line},   {"verbcast", bench::ours}};
  const auto transport = transports.at(words.at(2))(setup);
  std::cout << "ready\n" << std::flush;
  if (!leads) return sink(*transport, answers, setup.spin);
  return answers ? ping(*transport, duration, setup.source == "local" ? 64 : 1)
                 : blast(*transport, setup.batch, duration);
}

}  // namespace

int main(int argc, char** argv) try {
  const double figure = measure({argv, argv + argc});
  std::cout << figure << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "datagram_bench: " << error.what() << '\n';
  return 1;
}
