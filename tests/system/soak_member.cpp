// One process of the soak: soak_member SEED [FLAW]. It sends a stream, follows everybody's, and
// joins and leaves groups, and it checks every byte that it gets. Lines of input: "rest" stops the
// joining, "forget" leaves every stream, and "churn" starts both again; "watch ID" names a stream
// that must never be lost. Each line is answered with what it has checked so far. FLAW is "byte",
// "descriptor" or "eviction", to show that the soak notices.
#include <malloc.h>
#include <poll.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace {

using namespace std::chrono_literals;
using namespace verbcast;

// What every member can work out from a stream's id and a message's number.
std::vector<std::byte> contents(std::uint64_t key, std::size_t largest) {
  std::minstd_rand random(static_cast<std::uint32_t>(key ^ (key >> 32)));
  random.discard(2);
  std::vector<std::byte> bytes(random() % (random() % 16 == 0 ? largest : 300));
  for (std::byte& each : bytes) each = static_cast<std::byte>(random() >> 8);
  return bytes;
}

std::vector<std::byte> message_of(StreamId stream, std::uint64_t number) {
  return contents(static_cast<std::uint64_t>(stream) + number, 100'000);
}

std::vector<std::byte> datagram_of(const Group& group, std::uint32_t key) {
  return contents(group.address().gid.hash() + key, 900);
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

class SoakMember {
 public:
  SoakMember(std::uint32_t seed, std::string flaw) : random_(seed), flaw_(std::move(flaw)) {}

  void step() {
    send();
    receive();
    while (const auto event = endpoint_.next_event())
      joins_ += event->kind == EventKind::joined ? 1U : 0U;
    endpoint_.receive([this](const Datagram& datagram) {
      require(std::ranges::equal(datagram.payload,
                                 datagram_of(datagram.group, datagram.immediate.value_or(0))),
              "a wrong byte in a datagram");
      ++datagrams_;
    });
    if (churning_) churn(members_.at(random_() % members_.size()));
  }

  void obey(const std::string& line) {
    if (line == "rest" || line == "churn") churning_ = line == "churn";
    if (line == "rest") members_ = {};
    if (line.starts_with("watch ")) watched_ = StreamId{std::stoull(line.substr(6))};
    if (line == "churn") given_up_ = given_up_ || forgetful_;
    if (line == "churn" || line == "forget") forgetful_ = line == "forget";
    if (line == "forget") {
      for (const auto& [stream, next] : std::exchange(next_, {})) receiver_.leave(stream, line);
    }
    const auto heap = mallinfo2();
    std::cout << R"({"bytes":)" << bytes_ << R"(,"streams":)" << next_.size() << R"(,"datagrams":)"
              << datagrams_ << R"(,"joins":)" << joins_ << R"(,"heap":)"
              << heap.uordblks + heap.hblkhd << R"(,"pid":)" << getpid() << R"(,"stream":)"
              << static_cast<std::uint64_t>(sender_.id()) << R"(,"watched":)" << watched_messages_
              << "}\n"
              << std::flush;
  }

 private:
  static constexpr auto deadline = 1500ms;
  static constexpr std::size_t window = std::size_t{512} * 1024;

  [[nodiscard]] StreamReceiver open_receiver() const {
    return StreamReceiver(carrier_, {.deadline = deadline, .window = window});
  }

  void send() {
    while (const auto event = sender_.next_event())
      require(event->kind != SenderEvent::Kind::failed, event->reason.c_str());
    if (flaw_ == "eviction" && watched_messages_ > 0) {
      for (const ReceiverStatus& each : sender_.receivers()) sender_.evict(each.receiver);
    }
    for (int count = 0; count < 8; ++count, ++sent_) {
      std::vector<std::byte> message = message_of(sender_.id(), sent_);
      if (flaw_ == "byte" && sent_ % 100 == 99 && !message.empty()) message.back() ^= std::byte{1};
      if (!sender_.send(message)) return;
    }
  }

  void receive() {
    for (const Delivery& each : receiver_.receive(5ms)) {
      if (each.kind == Delivery::Kind::started && forgetful_) receiver_.leave(each.stream, "");
      if (forgetful_) continue;
      require(each.kind != Delivery::Kind::gap, "a gap in a stream");
      if (each.kind == Delivery::Kind::started) next_[each.stream] = each.number;
      if (each.kind >= Delivery::Kind::ended) next_.erase(each.stream);
      const bool lost = each.kind == Delivery::Kind::evicted || each.kind == Delivery::Kind::lost;
      if (lost && each.stream == watched_) {
        throw std::runtime_error(std::string("a stream on a working path was ") +
                                 to_string(each.kind) + ": " + receiver_.reason(each.stream));
      }
      given_up_ = given_up_ || lost;
      if (each.kind != Delivery::Kind::message) continue;
      require(each.number == next_.at(each.stream)++, "a message out of order");
      require(std::ranges::equal(each.payload, message_of(each.stream, each.number)),
              "a wrong byte in a stream");
      bytes_ += each.payload.size();
      watched_messages_ += each.stream == watched_ ? 1U : 0U;
    }
    // Only a new receiver goes back to a stream that it has lost.
    if (!given_up_) return;
    try {
      receiver_ = open_receiver();
      next_.clear();
      given_up_ = false;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the network is away; try again
    }
  }

  void churn(Membership& member) {
    if (member.state() == Membership::State::joined && random_() % 8 != 0) {
      const auto key = static_cast<std::uint32_t>(random_());
      const std::vector<std::byte> payload = datagram_of(member.group(), key);
      member.send(Message{.payload = payload, .immediate = key});
      return;
    }
    const std::string last = std::to_string(random_() % 8);
    const std::array<std::string, 3> names{"any", "239.9.9." + last, "ff15::9:" + last};
    if (flaw_ == "descriptor" && random_() % 8 == 0) require(dup(0) >= 0, "no descriptor is left");
    try {
      member = endpoint_.join(Group::parse(names.at(random_() % names.size())),
                              {.role = random_() % 4 == 0 ? Role::send_only : Role::full});
    } catch (const Error& error) {
      require(error.status() == Status::network_down, error.what());
    }
  }

  std::mt19937 random_;
  std::string flaw_;
  Group carrier_ = Group::parse("239.9.8.7");
  StreamSender sender_{carrier_, {.deadline = deadline, .window = window, .max_rate = 4'000'000}};
  StreamReceiver receiver_ = open_receiver();
  Endpoint endpoint_;
  std::array<Membership, 24> members_;
  std::map<StreamId, std::uint64_t> next_;
  std::optional<StreamId> watched_;
  std::uint64_t watched_messages_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t datagrams_ = 0;
  std::uint64_t joins_ = 0;
  bool churning_ = true;
  bool forgetful_ = false;
  bool given_up_ = false;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  SoakMember member(static_cast<std::uint32_t>(std::stoul(words.at(1))),
                    words.size() > 2 ? words[2] : "");
  for (std::string line;; member.step()) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (poll(&input, 1, 0) <= 0) continue;
    if (!std::getline(std::cin, line)) return 0;
    member.obey(line);
  }
} catch (const std::exception& error) {
  std::cout << error.what() << "\n" << std::flush;
  return 1;
}
