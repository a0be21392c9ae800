// A reliable stream from one sender to two receivers, which would usually be on other hosts.
// VERBCAST_INTERFACE chooses the interface; without it nothing leaves this host.
#include <array>
#include <chrono>
#include <iostream>

#include <verbcast/verbcast.hpp>

using namespace std::chrono_literals;

namespace {

void print_to_the_end(verbcast::StreamReceiver& receiver) {
  using Kind = verbcast::Delivery::Kind;
  for (auto batch = receiver.receive(10s); !batch.empty(); batch = receiver.receive(10s)) {
    for (const verbcast::Delivery& each : batch) {
      if (each.kind == Kind::ended) return;
      if (each.kind != Kind::message) continue;  // Gaps and a lost sender are told here too.
      std::cout << each.number << ": " << verbcast::as_text(each.payload) << '\n';
    }
  }
  throw std::runtime_error("the stream did not end");
}

}  // namespace

int main() try {
  verbcast::StreamSender sender(verbcast::Group::any(), {.min_receivers = 2});
  sender.wait_joined(10s);
  const verbcast::Group group = sender.membership().group();  // Tell your peers this, in any way.
  std::array receivers{verbcast::StreamReceiver(group), verbcast::StreamReceiver(group)};

  for (const char* const text : {"once", "and in order"}) {
    // A send never blocks. It says queue_full until both have joined, and when one falls behind.
    while (sender.send(verbcast::as_bytes(text)).status == verbcast::Status::queue_full) {
      if (!sender.wait_writable(10s)) throw std::runtime_error("the receivers did not come");
    }
  }
  sender.finish();

  for (verbcast::StreamReceiver& receiver : receivers) print_to_the_end(receiver);
  return sender.wait_finished(10s) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
