// One side of a stream of equal messages, sent one call each; streams.py starts the sides.
//
//     message_bench publish|subscribe verbcast|tcp|epgm|shm|ipc ADDRESS SIZE RECEIVERS SECONDS
//
// ADDRESS is the publisher's for tcp, and else this side's own. A subscriber prints "ready", and at
// the end the messages that it got a second.
#include <zmq.h>

#include <chrono>
#include <iostream>
#include <thread>
#include <vector>

#include <verbcast/verbcast.hpp>

#include "transport.hpp"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr auto patience = 20s;
const char* const group = "239.1.0.1";

struct Job {
  std::string transport;
  std::string address;
  std::size_t size = 0;
  std::size_t receivers = 0;
  Seconds duration{};
};

template <typename Send>
void send_for(Seconds duration, Send send) {
  for (const auto start = Clock::now(); Clock::now() - start < duration;) {
    for (int i = 0; i < 256; ++i) send();
  }
}

/// `receive` waits a little and returns how many came. The rate is from the first to the last.
template <typename Receive>
double count_messages(Receive receive) {
  std::cout << "ready\n" << std::flush;
  const auto start = Clock::now();
  while (receive() == 0) {
    if (Clock::now() - start > patience) return 0;
  }
  const auto first = Clock::now();
  auto last = first;
  std::size_t count = 0;
  while (Clock::now() - last < 1s && last - first < patience) {
    const std::size_t got = receive();
    if (got > 0) last = Clock::now();
    count += got;
  }
  return count == 0 ? 0 : static_cast<double>(count) / Seconds(last - first).count();
}

void publish_ours(const Job& job) {
  verbcast::StreamSender sender(
      verbcast::Group::parse(group),
      {.endpoint = {.interface = job.transport == "shm" ? "local" : "eth0"},
       .min_receivers = job.receivers});
  const std::vector<std::byte> message(job.size, std::byte{1});
  bench::require(sender.wait_writable(patience), "no receivers");
  send_for(job.duration, [&] {
    while (!sender.send(message)) bench::require(sender.wait_writable(patience), "no room");
  });
  sender.finish();
  bench::require(sender.wait_finished(patience), "no end");
}

double subscribe_ours(const Job& job) {
  verbcast::StreamReceiver receiver(
      verbcast::Group::parse(group),
      {.endpoint = {.interface = job.transport == "shm" ? "local" : "eth0"}});
  receiver.wait_joined(patience);
  return count_messages([&] {
    std::size_t count = 0;
    for (const verbcast::Delivery& each : receiver.receive(bench::nap))
      count += each.payload.size() == job.size ? 1U : 0U;
    return count;
  });
}

/// Over a connection it blocks instead of dropping, so it is as reliable as a stream. PGM cannot do
/// that.
void* open_zeromq(const Job& job, bool publishes) {
  const bool connected = job.transport != "epgm";
  void* const socket = zmq_socket(zmq_ctx_new(), publishes ? ZMQ_XPUB : ZMQ_SUB);
  const auto set = [socket](int option, int value) {
    zmq_setsockopt(socket, option, &value, sizeof value);
  };
  set(ZMQ_SNDHWM, 10'000);
  set(ZMQ_RCVHWM, 10'000);
  set(ZMQ_XPUB_NODROP, 1);
  set(ZMQ_XPUB_VERBOSE, 1);
  set(ZMQ_RCVTIMEO, static_cast<int>(publishes ? std::chrono::milliseconds(patience).count()
                                               : bench::nap.count()));
  set(ZMQ_RECONNECT_IVL, 10);
  if (!connected) {
    set(ZMQ_RATE, 1'000'000);
    set(ZMQ_RECOVERY_IVL, 500);
    set(ZMQ_RCVBUF, 4 << 20);
  }
  if (!publishes) zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0);
  const std::string url = job.transport == "ipc" ? "ipc://@message_bench"
                          : connected            ? "tcp://" + job.address + ":5555"
                                                 : "epgm://" + job.address + ";" + group + ":5555";
  bench::require((publishes && connected ? zmq_bind : zmq_connect)(socket, url.c_str()) == 0,
                 url.c_str());
  return socket;
}

void publish_zeromq(const Job& job) {
  void* const socket = open_zeromq(job, true);
  std::vector<char> message(job.size, 1);
  for (std::size_t i = 0; i < job.receivers && job.transport != "epgm"; ++i) {
    bench::require(zmq_recv(socket, message.data(), 0, 0) >= 0, "no subscriber");
  }
  send_for(job.duration, [&] { zmq_send(socket, message.data(), message.size(), 0); });
  std::this_thread::sleep_for(500ms);  // Its thread goes on sending what it holds.
}

double subscribe_zeromq(const Job& job) {
  void* const socket = open_zeromq(job, false);
  std::vector<char> message(job.size);
  return count_messages([&] {
    std::size_t count = 0;
    while (count < 256 &&
           zmq_recv(socket, message.data(), message.size(), count == 0 ? 0 : ZMQ_DONTWAIT) >= 0)
      ++count;
    return count;
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const Job job{words.at(2), words.at(3), std::stoul(words.at(4)), std::stoul(words.at(5)),
                Seconds(std::stod(words.at(6)))};
  const bool ours = job.transport == "verbcast" || job.transport == "shm";
  if (words.at(1) == "publish") {
    (ours ? publish_ours : publish_zeromq)(job);
  } else {
    const double rate = (ours ? subscribe_ours : subscribe_zeromq)(job);
    std::cout << rate << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "message_bench: " << error.what() << '\n';
  return 1;
}
