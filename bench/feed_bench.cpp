// One side of a feed of 100-byte messages, each with the time of its send; feeds.py starts the
// sides, which share a clock.
//
//     feed_bench publish|subscribe stream|datagrams|udp|tcp ADDRESS BURST PERIOD-US COUNT
//
// `udp` is plain sockets, and `tcp` is ZeroMQ. ADDRESS is the publisher's for tcp, and else this
// side's own. A subscriber prints "ready", and at the end the delay of each message in µs.
#include <arpa/inet.h>
#include <zmq.h>

#include <array>
#include <cstring>
#include <functional>
#include <iostream>
#include <thread>

#include <verbcast/verbcast.hpp>

#include "transport.hpp"

namespace {

using namespace std::chrono_literals;
using bench::require;
using verbcast::Bytes;
using Clock = std::chrono::steady_clock;
using Send = std::function<void(Bytes)>;
/// Waits a little, and passes on each message that has come.
using Receive = std::function<void(const Send&)>;

constexpr auto patience = 20s;
constexpr std::size_t message_size = 100;
const char* const group_name = "239.1.0.1";

verbcast::Group group() { return verbcast::Group::parse(group_name); }
verbcast::EndpointOptions on_eth0() { return {.interface = "eth0"}; }
sockaddr_in plain_group() { return {AF_INET, htons(5000), {inet_addr(group_name)}, {}}; }

void* open_zeromq(int type, const std::string& address) {
  void* const socket = zmq_socket(zmq_ctx_new(), type);
  const auto set = [socket](int option, int value) {
    zmq_setsockopt(socket, option, &value, sizeof value);
  };
  set(ZMQ_RCVTIMEO, type == ZMQ_SUB ? 100 : 20'000);
  set(ZMQ_RECONNECT_IVL, 10);
  set(ZMQ_SNDHWM, 0);
  if (type == ZMQ_SUB) zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0);
  const std::string url = "tcp://" + address + ":5555";
  require((type == ZMQ_SUB ? zmq_connect : zmq_bind)(socket, url.c_str()) == 0, url.c_str());
  return socket;
}

Send publisher(const std::string& transport, const std::string& address) {
  if (transport == "stream") {
    const auto sender =
        std::make_shared<verbcast::StreamSender>(group(), verbcast::SenderOptions{on_eth0(), 1});
    require(sender->wait_writable(patience), "no receiver");
    return
        [sender](Bytes message) { require(static_cast<bool>(sender->send(message)), "no room"); };
  }
  if (transport == "datagrams") {
    const auto endpoint = std::make_shared<verbcast::Endpoint>(on_eth0());
    const auto member = std::make_shared<verbcast::Membership>(
        endpoint->join(group(), {.role = verbcast::Role::send_only}));
    member->wait(patience);
    return [endpoint, member](Bytes message) { member->send(message); };
  }
  if (transport == "tcp") {
    void* const socket = open_zeromq(ZMQ_XPUB, address);
    require(zmq_recv(socket, nullptr, 0, 0) >= 0, "no subscriber");
    return [socket](Bytes message) { zmq_send(socket, message.data(), message.size(), 0); };
  }
  const int fd = socket(AF_INET, SOCK_DGRAM, 0);
  const in_addr source{inet_addr(address.c_str())};
  require(setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &source, sizeof source) == 0, "setsockopt");
  return [fd, to = plain_group()](Bytes message) {
    sendto(fd, message.data(), message.size(), 0, reinterpret_cast<const sockaddr*>(&to),
           sizeof to);
  };
}

/// `read` fills a buffer, and returns the size or -1.
Receive one_by_one(auto read) {
  return [read](const Send& take) {
    std::array<std::byte, message_size> message{};
    if (read(message.data()) > 0) take(message);
  };
}

Receive subscriber(const std::string& transport, const std::string& address) {
  if (transport == "stream") {
    const auto receiver =
        std::make_shared<verbcast::StreamReceiver>(group(), verbcast::ReceiverOptions{on_eth0()});
    receiver->wait_joined(patience);
    return [receiver](const Send& take) {
      for (const verbcast::Delivery& each : receiver->receive(100ms)) take(each.payload);
    };
  }
  if (transport == "datagrams") {
    const auto endpoint = std::make_shared<verbcast::Endpoint>(on_eth0());
    const auto member = std::make_shared<verbcast::Membership>(endpoint->join(group()));
    member->wait(patience);
    return [endpoint, member](const Send& take) {
      for (const verbcast::Datagram& each : endpoint->receive_batch(100ms)) take(each.payload);
    };
  }
  if (transport == "tcp") {
    return one_by_one([socket = open_zeromq(ZMQ_SUB, address)](void* to) {
      return zmq_recv(socket, to, message_size, 0);
    });
  }
  const int fd = socket(AF_INET, SOCK_DGRAM, 0);
  const sockaddr_in from = plain_group();
  const ip_mreq join{from.sin_addr, {inet_addr(address.c_str())}};
  const timeval nap{0, 100'000};
  require(bind(fd, reinterpret_cast<const sockaddr*>(&from), sizeof from) == 0 &&
              setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &join, sizeof join) == 0 &&
              setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &nap, sizeof nap) == 0,
          "join");
  return one_by_one([fd](void* to) { return recv(fd, to, message_size, 0); });
}

void publish(const Send& send, std::size_t burst, Clock::duration period, std::size_t count) {
  std::array<std::byte, message_size> message{};
  Clock::time_point next = Clock::now() + 50ms;
  for (std::size_t sent = 0; sent < count; ++sent) {
    if (sent % burst == 0) std::this_thread::sleep_until(next += period);
    const Clock::rep now = Clock::now().time_since_epoch().count();
    std::memcpy(message.data(), &now, sizeof now);
    send(message);
  }
  std::this_thread::sleep_for(500ms);  // For the last repairs.
}

void subscribe(const Receive& receive, std::size_t count) {
  std::vector<double> delays;
  delays.reserve(count);
  std::cout << "ready\n" << std::flush;
  Clock::time_point last = Clock::now();
  const Send take = [&](Bytes message) {
    if (message.size() != message_size) return;
    Clock::rep sent = 0;
    std::memcpy(&sent, message.data(), sizeof sent);
    last = Clock::now();
    delays.push_back(
        std::chrono::duration<double, std::micro>(last.time_since_epoch() - Clock::duration(sent))
            .count());
  };
  while (delays.size() < count && Clock::now() - last < (delays.empty() ? patience : 1s))
    receive(take);
  for (const double each : delays) std::cout << each << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::size_t count = std::stoul(words.at(6));
  if (words.at(1) == "publish") {
    publish(publisher(words.at(2), words.at(3)), std::stoul(words.at(4)),
            std::chrono::microseconds(std::stoul(words.at(5))), count);
  } else {
    subscribe(subscriber(words.at(2), words.at(3)), count);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "feed_bench: " << error.what() << '\n';
  return 1;
}
