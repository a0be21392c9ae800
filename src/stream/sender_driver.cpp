#include "stream/sender_driver.hpp"

#include "base/random.hpp"
#include "driver/via.hpp"
#include "endpoint/internal.hpp"
#include "fabric/fabric.hpp"
#include "runtime/log.hpp"
#include "stream/diagnosis.hpp"
#include "stream/limits.hpp"

namespace verbcast::detail {
namespace {

SenderOptions checked(SenderOptions options) {
  check_stream_options(options.deadline, options.window, options.max_message);
  require_within<std::size_t>("max_receivers", options.max_receivers, 1, 65536);
  require_within<std::size_t>("min_receivers", options.min_receivers, 0, options.max_receivers);
  if (options.max_rate != 0)
    require_within<std::uint64_t>("max_rate in bits a second", options.max_rate, 100'000,
                                  UINT64_MAX);
  return options;
}

StreamId new_stream_id(LabelHash label) {
  const auto random = random_value<StreamId>();
  if (label == LabelHash::none) return random;
  return StreamId{static_cast<std::uint64_t>(label) << 32 | tag_of(random)};
}

}  // namespace

SenderDriver::SenderDriver(const Group& group, const SenderOptions& options,
                           std::optional<LabelHash> label)
    : options_(checked(options)),
      id_(new_stream_id(label.value_or(LabelHash::none))),
      carries_rounds_(label.has_value()),
      driver_(group, listening_at_via(group, options.endpoint),
              {.role = Role::send_only,
               .service_retry = report_period / 2,
               .program_is_near = SendCoalescer::shortest_hold / 2,
               .mtu_grace = options.deadline,
               .key = options.key}) {
  driver_.port().reply_groups().listen();
  driver_.start({[this] { return make_protocol(); }, [this] { return has_event(); }});
}

std::unique_ptr<Protocol> SenderDriver::make_protocol() {
  EndpointPort& port = driver_.port();
  auto made = std::make_unique<SenderProtocol>(id_, options_, packet_size_of(port), port, 0,
                                               TreeShape::usual_fan, carries_rounds_);
  if (finishing_) made->finish();
  if (const Group group = port.membership().group(); !group.via().empty())
    made->answer_knocks(group.address().gid);
  log_line(LogLevel::info, "stream {}: sending to {} in packets of {} bytes{}", id_,
           port.membership().group(), made->window().packet_size(),
           port.guard().encrypts() ? ", encrypted" : "");
  protocol_ = made.get();
  return made;
}

Status SenderDriver::append(Bytes message, bool in_place) {
  if (finishing_) return Status::closed;
  if (message.size() > options_.max_message) return Status::too_large;
  if (protocol_ != nullptr && protocol_->append(message, in_place)) [[likely]]
    return Status::ok;
  driver_.run();  // Reports that have come may free the window.
  if (protocol_ != nullptr && protocol_->append(message, in_place)) return Status::ok;
  refused_ = {message.size(), in_place};
  return Status::queue_full;
}

SendResult SenderDriver::send(std::span<const Bytes> messages, bool in_place) {
  Driver::UserCall call(driver_);
  if (!call) return {.status = Status::closed};
  SendResult result{.limit = static_cast<std::uint32_t>(options_.max_message)};
  for (const Bytes message : messages) {
    result.status = append(message, in_place);
    if (!result) return result;
    ++result.sent;
  }
  if (protocol_ == nullptr) return result;
  const Time held_until =
      coalescer_.after_send(*protocol_, driver_.pump(), [this] { driver_.run(); });
  if (held_until != never) {
    driver_.wake_by(held_until);
    call.skip_update();
  }
  // After bulk data that has all left, more is likely to follow, and its send reads the reports.
  constexpr std::size_t bulk = std::size_t{32} << 10;
  if (!messages.empty() && messages.back().size() >= bulk && protocol_->window().waiting() == 0)
    driver_.claim_packets();
  sent_at_ = held_until == never ? driver_.pump().now() : Time{};
  return result;
}

void SenderDriver::register_memory(Bytes memory) {
  const Driver::UserCall call(driver_);
  call.check();
  driver_.port().register_memory(memory);
}

// A program that sends in place asks between its sends, each of which has just read the reports.
std::uint64_t SenderDriver::released() {
  constexpr Duration fresh = std::chrono::microseconds(20);
  Driver::UserCall call(driver_);
  if (!call.locked() || protocol_ == nullptr) return 0;
  const bool just_sent = std::exchange(sent_at_, {}) + fresh > driver_.pump().read_clock();
  if (just_sent || !call) {
    call.skip_update();
  } else {
    driver_.run();
  }
  return protocol_->window().released();
}

void SenderDriver::finish() {
  const Driver::UserCall call(driver_);
  if (!call) return;
  finishing_ = true;
  if (protocol_ != nullptr) protocol_->finish();
  driver_.run();
}

bool SenderDriver::has_room() const noexcept {
  const Refused wanted = refused_.value_or(Refused{});
  return protocol_ != nullptr && !finishing_ &&
         protocol_->has_room_for(wanted.size, wanted.in_place);
}

bool SenderDriver::has_event() {
  return (driver_.error() && !failure_raised_) || (refused_ && has_room()) ||
         (protocol_ != nullptr && !protocol_->events().empty());
}

std::optional<SenderEvent> SenderDriver::pop_event() {
  if (auto event = protocol_ != nullptr ? protocol_->events().pop() : std::nullopt) {
    // Its reports may have been among what was dropped here.
    if (event->kind == SenderEvent::Kind::evicted || event->kind == SenderEvent::Kind::stalled)
      event->reason = with_device_drops(std::move(event->reason), driver_.port().endpoint());
    return event;
  }
  if (const auto& error = driver_.error(); error && !std::exchange(failure_raised_, true))
    return SenderEvent{.kind = SenderEvent::Kind::failed, .reason = error->what()};
  if (!refused_ || !has_room()) return std::nullopt;
  refused_.reset();
  return SenderEvent{.kind = SenderEvent::Kind::writable};
}

std::optional<SenderEvent> SenderDriver::next_event(Duration timeout) {
  Driver::UserCall call(driver_);
  if (!call.locked()) return std::nullopt;
  if (!has_event()) call.wait(timeout, [this] { return has_event(); });
  return pop_event();
}

std::string SenderDriver::diagnosis() {
  return driver_.diagnosis([this] {
    const Membership& member = driver_.port().membership();
    Peer own = own_address(member);
    if (!member.group().via().empty())
      own.qpn = qpn_of_port(listening_at_via(member.group(), {}).unicast_port);
    return diagnose(*protocol_, own);
  });
}

bool SenderDriver::wait_writable(Duration timeout) {
  return !finishing_ && Driver::UserCall(driver_).wait(timeout, [this] { return has_room(); });
}

bool SenderDriver::flush(Duration timeout) {
  return Driver::UserCall(driver_).wait(
      timeout, [this] { return protocol_ != nullptr && protocol_->flushed(); });
}

bool SenderDriver::wait_finished(Duration timeout) {
  return Driver::UserCall(driver_).wait(
      timeout, [this] { return protocol_ != nullptr && protocol_->finished(); });
}

}  // namespace verbcast::detail
