#include <verbcast/stream.hpp>

#include "base/host_name.hpp"
#include "base/random.hpp"
#include "driver/driver.hpp"
#include "driver/via.hpp"
#include "endpoint/internal.hpp"
#include "stream/diagnosis.hpp"
#include "stream/limits.hpp"
#include "stream/receive/receiver_protocol.hpp"

namespace verbcast {
namespace detail {
namespace {

ReceiverOptions settled(ReceiverOptions options) {
  check_stream_options(options.deadline, options.window, options.max_message);
  require_within<std::int64_t>("read_delay in microseconds", options.read_delay.count(), 0, 10'000);
  require_within<std::size_t>("max_streams", options.max_streams, 1, 4096);
  require_within<std::size_t>("the length of a receiver's name", options.name.size(), 0,
                              max_text_size);
  if (options.name.empty()) options.name = host_name();
  return options;
}

}  // namespace

/// A StreamReceiver's state, behind its handle.
class ReceiverDriver {
 public:
  ReceiverDriver(const Group& group, ReceiverOptions options, LabelHash label = {})
      : options_(std::move(options)),
        label_(label),
        id_(random_value<ReceiverId>()),
        driver_(group, options_.endpoint,
                {.max_reply_groups = 2 * options_.max_streams,
                 .service_retry = 2 * report_period,
                 .key = options_.key}) {
    // Shared memory has no ports, and loses no multicast.
    if (const Endpoint& endpoint = driver_.port().endpoint();
        !group.via().empty() && endpoint.fabric() != FabricKind::shm)
      via_ = resolve_via(group, endpoint);
    driver_.start({[this] { return make_protocol(); }, [this] { return has_work(); }});
  }

  [[nodiscard]] Driver& driver() noexcept { return driver_; }
  [[nodiscard]] ReceiverId id() const noexcept { return id_; }

  std::span<const Delivery> receive(Duration timeout) {
    Driver::UserCall call(driver_);
    std::span<const Delivery> batch;
    const auto take = [&] {
      if (protocol_ != nullptr) batch = protocol_->take();
      return batch_is_out_ = !batch.empty();
    };
    if (call && !driver_.pump().is_unread_for(ReceiverProtocol::longest_unread) && take())
      return batch;
    if (!call.wait(timeout, take)) call.check();
    // A program that takes bulk data is back soon, and the service thread would wake in vain.
    if (driver_.pump().was_cut_short()) driver_.claim_packets();
    return batch;
  }

  /// Runs `action` on the protocol, if there is one yet, and then does what is due.
  template <typename Action>
  void with_protocol(Action action) {
    const Driver::UserCall call(driver_);
    if (!call.locked() || protocol_ == nullptr) return;
    action(*protocol_);
    if (call) driver_.run();
  }

  Status receive_into(StreamId stream, std::uint64_t number, std::span<std::byte> memory) {
    Driver::UserCall call(driver_);
    call.skip_update();
    return call && protocol_ != nullptr ? protocol_->receive_into(stream, number, memory)
                                        : Status::closed;
  }

  std::string diagnosis() {
    return driver_.diagnosis([this] { return diagnose(*protocol_, driver_.pump().now()); });
  }

  bool flush(Duration timeout) {
    return Driver::UserCall(driver_).wait(
        timeout, [this] { return protocol_ == nullptr || protocol_->flushed(); });
  }

 private:
  std::unique_ptr<Protocol> make_protocol() {
    EndpointPort& port = driver_.port();
    auto made = std::make_unique<ReceiverProtocol>(id_, options_, packet_size_of(port), port);
    made->follow_only(label_);
    if (via_) made->knock_at(*via_, port.membership().group().address().gid);
    protocol_ = made.get();
    return made;
  }
  [[nodiscard]] bool has_work() const {
    return driver_.error() || batch_is_out_ || (protocol_ != nullptr && protocol_->has_work());
  }

  ReceiverOptions options_;
  LabelHash label_;
  ReceiverId id_;
  std::optional<Peer> via_;
  ReceiverProtocol* protocol_ = nullptr;  // The driver's, once the group is joined.
  bool batch_is_out_ = false;  // It holds its room in the window until the next receive().
  Driver driver_;
};

}  // namespace detail

using detail::ReceiverProtocol;

StreamReceiver::StreamReceiver(const Group& group, const ReceiverOptions& options)
    : driver_(std::make_unique<detail::ReceiverDriver>(group, detail::settled(options))) {}

StreamReceiver::StreamReceiver(std::unique_ptr<detail::ReceiverDriver> driver) noexcept
    : driver_(std::move(driver)) {}

StreamReceiver detail::Rounds::open_receiver(const Group& group, const ReceiverOptions& options,
                                             LabelHash label) {
  return StreamReceiver(std::make_unique<ReceiverDriver>(group, settled(options), label));
}

void detail::Rounds::answer(StreamReceiver& receiver, StreamId stream, Bytes message) {
  receiver.driver_->with_protocol(
      [&](ReceiverProtocol& protocol) { protocol.answer(stream, message); });
}

StreamReceiver::StreamReceiver(StreamReceiver&& other) noexcept = default;

StreamReceiver& StreamReceiver::operator=(StreamReceiver&& other) noexcept {
  StreamReceiver previous(std::move(other));
  std::swap(driver_, previous.driver_);
  return *this;
}

StreamReceiver::~StreamReceiver() { detail::dispose(driver_); }

void StreamReceiver::wait_joined(std::chrono::nanoseconds timeout) {
  driver_->driver().wait_joined(timeout);
}
const Membership& StreamReceiver::membership() const noexcept {
  return driver_->driver().port().membership();
}
const Endpoint& StreamReceiver::endpoint() const noexcept {
  return driver_->driver().port().endpoint();
}
ReceiverId StreamReceiver::id() const noexcept { return driver_->id(); }

StreamCounters StreamReceiver::counters() const {
  StreamCounters counters;
  driver_->with_protocol([&](const ReceiverProtocol& protocol) { counters = protocol.counters(); });
  return driver_->driver().with_guards_drops(counters);
}

std::span<const Delivery> StreamReceiver::receive(std::chrono::nanoseconds timeout) {
  return driver_->receive(timeout);
}

Status StreamReceiver::receive_into(StreamId stream, std::uint64_t number,
                                    std::span<std::byte> memory) {
  return driver_->receive_into(stream, number, memory);
}

std::string StreamReceiver::reason(StreamId stream) const {
  std::string reason;
  driver_->with_protocol([&](ReceiverProtocol& protocol) { reason = protocol.reason(stream); });
  return detail::with_device_drops(std::move(reason), endpoint());
}

bool StreamReceiver::is_relayed(StreamId stream) const {
  bool relayed = false;
  driver_->with_protocol(
      [&](ReceiverProtocol& protocol) { relayed = protocol.is_relayed(stream); });
  return relayed;
}

void StreamReceiver::confirm(StreamId stream) {
  driver_->with_protocol([&](ReceiverProtocol& protocol) { protocol.confirm(stream); });
}

void StreamReceiver::leave(StreamId stream, std::string_view reason) {
  driver_->with_protocol([&](ReceiverProtocol& protocol) { protocol.leave(stream, reason); });
}

bool StreamReceiver::flush(std::chrono::nanoseconds timeout) { return driver_->flush(timeout); }
std::string StreamReceiver::diagnosis() const { return driver_->diagnosis(); }
std::string StreamReceiver::key_mismatch() const { return driver_->driver().key_mismatch(); }
int StreamReceiver::fd() { return driver_->driver().fd(); }

}  // namespace verbcast
