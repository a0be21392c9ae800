#include "stream/sender_driver.hpp"

#include "base/random.hpp"
#include "stream/report_of.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// A message that follows another this closely is part of a burst, and waits for the rest of it:
constexpr Duration burst_gap = 10us;
// for so long at most while the burst goes on, and until so many packets are full.
constexpr Duration burst_delay = 500us;
constexpr std::size_t burst_packets = 44;

EndpointOptions checked_endpoint(const SenderOptions& options) {
  check_stream_options(options.deadline, options.window, options.max_message);
  require_within<std::size_t>("max_receivers", options.max_receivers, 1, 65536);
  require_within<std::size_t>("min_receivers", options.min_receivers, 0, options.max_receivers);
  if (options.max_rate != 0)
    require_within<std::uint64_t>("max_rate in bits a second", options.max_rate, 100'000,
                                  UINT64_MAX);
  return options.endpoint;
}

}  // namespace

SenderDriver::SenderDriver(const Group& group, const SenderOptions& options)
    : Driver(group, checked_endpoint(options), Role::send_only),
      options_(options),
      id_(random_value<StreamId>()) {
  // A RoCE device cannot send to a `udp` endpoint's own port, so its reports need a group.
  if (endpoint().fabric() == FabricKind::udp && !endpoint().interface().loopback) {
    replies_ = open_endpoint().join(Group::any().with_qkey(group.qkey()));
  }
  start_service(1ms);
}

SenderDriver::~SenderDriver() {
  stop_service();
  if (protocol_) protocol_->close(sink_, read_clock());
}

void SenderDriver::on_joined() {
  SenderProtocol& protocol = protocol_.emplace(id_, options_, packet_size());
  if (finishing_) protocol.finish();
  sink_.try_to_register(protocol.window().memory());
}

void SenderDriver::on_rejoined() {
  if (protocol_) require_room_for(protocol_->window().packet_size(), options_.deadline);
  // The outage came while its address was being claimed.
  if (replies_.state() != Membership::State::failed) return;
  replies_ = open_endpoint().join(Group::any());
  advertised_ = false;
}

std::vector<JsonObject> SenderDriver::report() {
  if (!protocol_) return {};
  return {
      report_of(static_cast<std::uint64_t>(id_), protocol_->counters(), protocol_->receivers())};
}

void SenderDriver::on_failed(const Error& error) {
  failure_ = {.kind = SenderEvent::Kind::failed, .reason = error.what()};
}

void SenderDriver::handle(const Datagram& datagram) {
  if (protocol_) protocol_->handle(datagram.payload, datagram.source, now());
}

void SenderDriver::transmit() {
  if (!protocol_) return;
  if (!advertised_ && replies_.id() != 0 && replies_.state() != Membership::State::joining) {
    advertised_ = true;
    protocol_->set_reply_group(replies_.group().address());
  }
  protocol_->transmit(sink_, now(), pushing_);
  built_at_last_pump_ = protocol_->window().built();
  sends_waiting_ = 0;
}

Status SenderDriver::append_one(Bytes message, bool in_place) {
  if (finishing_) return Status::closed;
  if (message.size() > options_.max_message) return Status::too_large;
  if (protocol_ && protocol_->append(message, in_place)) [[likely]]
    return Status::ok;
  pump();
  if (protocol_ && protocol_->append(message, in_place)) return Status::ok;
  refused_ = {message.size(), in_place};
  return Status::queue_full;
}

SendResult SenderDriver::append(std::span<const Bytes> messages, bool in_place) {
  Turn turn(*this);
  if (!turn) return {.status = Status::closed};
  SendResult result{.limit = static_cast<std::uint32_t>(options_.max_message)};
  for (const Bytes message : messages) {
    result.status = append_one(message, in_place);
    if (!result) return result;
    ++result.sent;
  }
  if (!protocol_) return result;

  const std::size_t built = protocol_->window().built() - built_at_last_pump_;
  // The clock is a quarter of a small send. Deep in a burst the timer is set, and takes this along.
  constexpr std::size_t deep = 64;
  constexpr unsigned sends_per_look = 8;
  if (sends_waiting_ >= deep && sends_waiting_ % sends_per_look != 0 && built < burst_packets) {
    ++sends_waiting_;
    turn.keep_brief();
    return result;
  }
  const Duration gap = sends_waiting_ > deep ? sends_per_look * burst_gap : burst_gap;
  const bool in_burst = read_clock() - last_send_ < gap && now() - last_pump() < burst_delay;
  if (in_burst && built < burst_packets) {
    ++sends_waiting_;
    wake_by(last_pump() + burst_delay);
    turn.keep_brief();
  } else {
    pushing_ = !in_burst;
    pump();
    pushing_ = true;
    read_clock();
  }
  last_send_ = now();
  return result;
}

void SenderDriver::register_memory(Bytes memory) {
  const Turn turn(*this);
  turn.check();
  sink_.register_memory(memory);
}

void SenderDriver::finish() {
  const Turn turn(*this);
  if (!turn) return;
  finishing_ = true;
  if (protocol_) protocol_->finish();
  pump();
}

bool SenderDriver::has_room() const noexcept {
  const Refused wanted = refused_.value_or(Refused{});
  return protocol_ && !finishing_ && protocol_->has_room_for(wanted.size, wanted.in_place);
}

bool SenderDriver::has_work() {
  return failure_ || (refused_ && has_room()) || (protocol_ && !protocol_->events().empty());
}

std::optional<SenderEvent> SenderDriver::pop_event() {
  if (protocol_ && !protocol_->events().empty()) return protocol_->events().pop();
  if (failure_ || !refused_ || !has_room()) return std::exchange(failure_, std::nullopt);
  refused_.reset();
  return SenderEvent{.kind = SenderEvent::Kind::writable};
}

std::optional<SenderEvent> SenderDriver::next_event(Duration timeout) {
  Turn turn(*this);
  if (!turn.locked()) return std::nullopt;
  if (!has_work()) turn.wait(timeout, [this] { return has_work(); });
  return pop_event();
}

bool SenderDriver::wait_writable(Duration timeout) {
  return !finishing_ && Turn(*this).wait(timeout, [this] { return has_room(); });
}

bool SenderDriver::flush(Duration timeout) {
  return Turn(*this).wait(timeout, [this] { return protocol_ && protocol_->flushed(); });
}

bool SenderDriver::wait_finished(Duration timeout) {
  return Turn(*this).wait(timeout, [this] { return protocol_ && protocol_->finished(); });
}

}  // namespace verbcast::detail
