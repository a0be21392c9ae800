#include <verbcast/stream.hpp>

#include <unistd.h>

#include <array>
#include <map>

#include "base/random.hpp"
#include "stream/driver.hpp"
#include "stream/receiver_protocol.hpp"
#include "stream/report_of.hpp"

namespace verbcast {
namespace detail {
namespace {

ReceiverOptions settled(ReceiverOptions options) {
  check_stream_options(options.deadline, options.window, options.max_message);
  require_within<std::size_t>("max_streams", options.max_streams, 1, 4096);
  require_within<std::size_t>("the length of a receiver's name", options.name.size(), 0,
                              max_text_size);
  if (std::array<char, max_text_size> host{};
      options.name.empty() && gethostname(host.data(), host.size() - 1) == 0) {
    options.name = host.data();
  }
  return options;
}

}  // namespace

class ReceiverDriver final : public Driver {
 public:
  ReceiverDriver(const Group& group, ReceiverOptions options)
      : Driver(group, options.endpoint, Role::full),
        options_(std::move(options)),
        id_(random_value<ReceiverId>()) {
    start_service(2 * report_period);
  }
  ReceiverDriver(const ReceiverDriver&) = delete;
  ReceiverDriver& operator=(const ReceiverDriver&) = delete;

  ~ReceiverDriver() override {
    stop_service();
    if (protocol_) protocol_->close(send_report_, read_clock());
  }

  [[nodiscard]] ReceiverId id() const noexcept { return id_; }

  std::span<const Delivery> receive(Duration timeout) {
    Turn turn(*this);
    std::span<const Delivery> batch;
    const auto take = [&] {
      if (protocol_) batch = protocol_->take();
      return lent_ = !batch.empty();
    };
    // What is here goes first, but not for so long that the network goes unread.
    constexpr Duration longest_unread = std::chrono::microseconds(500);
    if (turn && read_clock() - last_pump() < longest_unread && take()) return batch;
    if (!turn.wait(timeout, take)) turn.check();
    return batch;
  }

  /// Runs `action` on the protocol, if there is one yet, and then does what is due.
  template <typename Action>
  void with_protocol(Action action) {
    const Turn turn(*this);
    if (!turn.locked() || !protocol_) return;
    action(*protocol_);
    if (turn) pump();
  }

  bool flush(Duration timeout) {
    return Turn(*this).wait(timeout, [this] { return !protocol_ || protocol_->flushed(); });
  }

 private:
  void on_joined() override { protocol_.emplace(id_, options_, packet_size()); }
  void on_rejoined() override {
    std::erase_if(reply_groups_, [](const auto& each) {
      return each.second.state() == Membership::State::failed;
    });
  }
  void on_failed(const Error& /*error*/) override { failed_ = true; }
  [[nodiscard]] std::vector<JsonObject> report() override {
    if (!protocol_) return {};
    return {report_of("receiver", static_cast<std::uint64_t>(id_), protocol_->counters())};
  }

  void handle(const Datagram& datagram) override {
    if (protocol_) protocol_->handle(datagram.payload, datagram.source, now());
  }
  void transmit() override {
    if (left_to_owner_ && !on_service_thread()) {
      reply_group(IpAddress(*left_to_owner_));
      left_to_owner_.reset();
    }
    if (protocol_) protocol_->transmit(send_report_, now());
  }
  [[nodiscard]] Time deadline() override { return protocol_ ? protocol_->deadline() : never; }
  [[nodiscard]] Time restful_until() override {
    return protocol_ ? protocol_->restful_until() : Time{};
  }
  [[nodiscard]] bool has_work() override {
    return failed_ || lent_ || left_to_owner_ || (protocol_ && protocol_->has_work());
  }

  // One that does not get through is as good as lost, and the next says it all again.
  void send_report(const Follower& about, Bytes packet) {
    if (open_endpoint().reply(about.sender(), packet).status != Status::unsupported) return;
    if (Membership* const group = reply_group(about.reply_group())) group->send(packet);
  }

  Membership* reply_group(const IpAddress& address) {
    if (const auto known = reply_groups_.find(address); known != reply_groups_.end())
      return &known->second;
    if (!address.is_multicast()) return nullptr;
    // A join may start a service, which the service thread itself cannot.
    if (on_service_thread() && address.is_ipv4() != membership().group().address().is_ipv4()) {
      left_to_owner_ = address;
      return nullptr;
    }
    if (reply_groups_.size() >= 2 * options_.max_streams) reply_groups_.clear();
    try {
      return &(reply_groups_[address] =
                   open_endpoint().join(Group(address), {.role = Role::send_only}));
    } catch (const Error&) {
      return nullptr;  // That sender stays out of reach, and times out.
    }
  }

  ReceiverOptions options_;
  ReceiverId id_;
  std::optional<ReceiverProtocol> protocol_;  // Once joined, when the packet size is known.
  std::map<IpAddress, Membership> reply_groups_;
  ReceiverProtocol::SendReport send_report_ = [this](const Follower& about, Bytes packet) {
    send_report(about, packet);
  };
  bool failed_ = false;
  bool lent_ = false;  // The last batch holds its room in the window until the next receive().
  std::optional<IpAddress> left_to_owner_;  // A reply group to join.
};

}  // namespace detail

using detail::ReceiverProtocol;

const char* to_string(Delivery::Kind kind) noexcept {
  switch (kind) {
    case Delivery::Kind::message: return "message";
    case Delivery::Kind::started: return "started";
    case Delivery::Kind::gap: return "gap";
    case Delivery::Kind::slow: return "slow";
    case Delivery::Kind::ended: return "ended";
    case Delivery::Kind::lost: return "lost";
    case Delivery::Kind::evicted: return "evicted";
    case Delivery::Kind::refused: return "refused";
  }
  return "unknown";
}

StreamReceiver::StreamReceiver(const Group& group, const ReceiverOptions& options)
    : driver_(std::make_unique<detail::ReceiverDriver>(group, detail::settled(options))) {}

StreamReceiver::StreamReceiver(StreamReceiver&& other) noexcept = default;

StreamReceiver& StreamReceiver::operator=(StreamReceiver&& other) noexcept {
  StreamReceiver previous(std::move(other));
  std::swap(driver_, previous.driver_);
  return *this;
}

StreamReceiver::~StreamReceiver() { detail::dispose(driver_); }

void StreamReceiver::wait_joined(std::chrono::nanoseconds timeout) {
  driver_->wait_joined(timeout);
}
const Membership& StreamReceiver::membership() const noexcept { return driver_->membership(); }
const Endpoint& StreamReceiver::endpoint() const noexcept { return driver_->endpoint(); }
ReceiverId StreamReceiver::id() const noexcept { return driver_->id(); }

StreamCounters StreamReceiver::counters() const {
  StreamCounters counters;
  driver_->with_protocol([&](const ReceiverProtocol& protocol) { counters = protocol.counters(); });
  return counters;
}

std::span<const Delivery> StreamReceiver::receive(std::chrono::nanoseconds timeout) {
  return driver_->receive(timeout);
}

std::string StreamReceiver::reason(StreamId stream) const {
  std::string reason;
  driver_->with_protocol([&](ReceiverProtocol& protocol) { reason = protocol.reason(stream); });
  return reason;
}

void StreamReceiver::confirm(StreamId stream) {
  driver_->with_protocol([&](ReceiverProtocol& protocol) { protocol.confirm(stream); });
}

void StreamReceiver::leave(StreamId stream, std::string_view reason) {
  driver_->with_protocol([&](ReceiverProtocol& protocol) { protocol.leave(stream, reason); });
}

bool StreamReceiver::flush(std::chrono::nanoseconds timeout) { return driver_->flush(timeout); }
int StreamReceiver::fd() { return driver_->fd(); }

}  // namespace verbcast
