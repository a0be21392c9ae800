// What verbcast.tensors does with one large tensor, in C++: a stream carries a buffer from the
// sender's memory into the receiver's, in messages of 1 MiB that are sent and received in place.
//
//     stream_bulk send|receive MIB
//
// The buffer goes twice, and the sender prints the seconds that the second time took. The receiver
// prints a line once it has joined, and fails unless it has the sender's bytes.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t message_words = (std::size_t{1} << 20) / sizeof(std::uint64_t);
constexpr std::size_t passes = 2;
constexpr auto patience = 60s;

void require(bool holds, const char* failure) {
  if (!holds) throw std::runtime_error(failure);
}

std::span<std::byte> message_in(std::span<std::uint64_t> words, std::size_t number) {
  return std::as_writable_bytes(
      words.subspan(number * message_words % words.size(), message_words));
}

void send(const verbcast::Group& group, std::size_t mib) {
  std::vector<std::uint64_t> words(mib * message_words);
  verbcast::StreamSender sender(group, {.endpoint = {.interface = "eth0"}, .min_receivers = 1});
  std::chrono::duration<double> took{};
  for (std::size_t pass = 0; pass < passes; ++pass) {
    std::iota(words.begin(), words.end(), pass);
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t number = 0; number < mib; ++number) {
      while (!sender.send_in_place(message_in(words, number)))
        require(sender.wait_writable(patience), "the stream is stuck");
    }
    require(sender.flush(patience), "the stream is stuck");
    took = std::chrono::steady_clock::now() - start;
  }
  std::cout << took.count() << '\n';
}

void receive(const verbcast::Group& group, std::size_t mib) {
  std::vector<std::uint64_t> words(mib * message_words);
  verbcast::StreamReceiver receiver(group, {.endpoint = {.interface = "eth0"}});
  receiver.wait_joined(patience);
  std::cout << "joined\n" << std::flush;
  for (std::size_t taken = 0; taken < passes * mib;) {
    const auto batch = receiver.receive(patience);
    require(!batch.empty(), "nothing comes");
    for (const verbcast::Delivery& each : batch) {
      taken += each.kind == verbcast::Delivery::Kind::message ? 1 : 0;
      if (each.kind != verbcast::Delivery::Kind::started) continue;
      for (std::size_t number = 0; number < passes * mib; ++number)
        receiver.receive_into(each.stream, number, message_in(words, number));
    }
  }
  std::uint64_t expected = passes - 1;
  require(std::ranges::all_of(words, [&](std::uint64_t each) { return each == expected++; }),
          "the data is wrong");
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 3, "usage: stream_bulk send|receive MIB");
  const auto role = std::string_view(argv[1]) == "send" ? send : receive;
  role(verbcast::Group::parse("239.1.0.2"), std::stoul(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "stream_bulk: " << error.what() << '\n';
  return 1;
}
