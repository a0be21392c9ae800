// One end of the job that bench/simulate.cpp simulates: messages of 256 KiB, with default options.
//
//     stream_job send RECEIVERS MIB
//     stream_job receive SENDERS
//
// A sender prints the times of its first message and of its end in seconds, its packets, the
// reports that it heard, how many receivers confirmed, and its repairs. A receiver prints a line
// once it has joined.
#include <iostream>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace {

using namespace std::chrono_literals;

constexpr auto patience = 120s;
verbcast::EndpointOptions endpoint() { return {.interface = "eth0"}; }
verbcast::Group group() { return verbcast::Group::parse("239.1.0.1"); }

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void send(std::size_t receivers, std::size_t mib) {
  verbcast::StreamSender sender(group(), {.endpoint = endpoint(), .min_receivers = receivers});
  const std::vector<std::byte> message(std::size_t{256} << 10, std::byte{1});
  sender.wait_writable(patience);
  const double start = seconds_now();
  for (std::size_t sent = 0; sent < 4 * mib;) {
    if (sender.send(message)) {
      ++sent;
    } else if (!sender.wait_writable(patience)) {
      throw std::runtime_error("the stream is stuck");
    }
  }
  sender.finish();
  if (!sender.wait_finished(patience)) throw std::runtime_error("the stream does not end");
  const double end = seconds_now();
  int confirmed = 0;
  while (const auto event = sender.next_event()) {
    confirmed += event->kind == verbcast::SenderEvent::Kind::confirmed ? 1 : 0;
    if (!event->reason.empty())
      std::cerr << "stream_job: " << to_string(event->kind) << ": " << event->reason << '\n';
  }
  const verbcast::StreamCounters counters = sender.counters();
  std::cout << std::fixed << start << ' ' << end << ' ' << counters.packets << ' '
            << counters.reports << ' ' << confirmed << ' '
            << counters.retransmissions + counters.parities << '\n';
}

void receive(std::size_t senders) {
  verbcast::StreamReceiver receiver(group(), {.endpoint = endpoint()});
  receiver.wait_joined(patience);
  std::cout << "joined\n" << std::flush;
  for (std::size_t over = 0; over < senders;) {
    const auto batch = receiver.receive(patience);
    if (batch.empty()) throw std::runtime_error("nothing comes");
    for (const verbcast::Delivery& each : batch)
      over += each.kind >= verbcast::Delivery::Kind::ended ? 1 : 0;
  }
  receiver.flush(patience);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.at(1) == "send") {
    send(std::stoul(words.at(2)), std::stoul(words.at(3)));
  } else {
    receive(std::stoul(words.at(2)));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "stream_job: " << error.what() << '\n';
  return 1;
}
