#include <verbcast/stream.hpp>

#include "stream/sender_driver.hpp"

namespace verbcast {

using detail::SenderProtocol;

StreamSender::StreamSender(const Group& group, const SenderOptions& options)
    : driver_(std::make_unique<detail::SenderDriver>(group, options)) {}

StreamSender::StreamSender(std::unique_ptr<detail::SenderDriver> driver) noexcept
    : driver_(std::move(driver)) {}

StreamSender detail::Rounds::open_sender(const Group& group, const SenderOptions& options,
                                         LabelHash label) {
  return StreamSender(std::make_unique<SenderDriver>(group, options, label));
}

StreamSender::StreamSender(StreamSender&& other) noexcept = default;

StreamSender& StreamSender::operator=(StreamSender&& other) noexcept {
  StreamSender previous(std::move(other));
  std::swap(driver_, previous.driver_);
  return *this;
}

StreamSender::~StreamSender() { detail::dispose(driver_); }

void StreamSender::wait_joined(std::chrono::nanoseconds timeout) {
  driver_->driver().wait_joined(timeout);
}
const Membership& StreamSender::membership() const noexcept {
  return driver_->driver().port().membership();
}
const Endpoint& StreamSender::endpoint() const noexcept {
  return driver_->driver().port().endpoint();
}
StreamId StreamSender::id() const noexcept { return driver_->id(); }

StreamCounters StreamSender::counters() const {
  StreamCounters counters;
  driver_->with_protocol([&](const SenderProtocol& protocol) { counters = protocol.counters(); });
  return driver_->driver().with_guards_drops(counters);
}

std::vector<ReceiverStatus> StreamSender::receivers() const {
  std::vector<ReceiverStatus> all;
  driver_->with_protocol([&](const SenderProtocol& protocol) { all = protocol.receivers(); });
  return all;
}

SendResult StreamSender::send(std::span<const Bytes> messages) {
  return driver_->send(messages, false);
}
SendResult StreamSender::send_in_place(Bytes message) { return driver_->send({&message, 1}, true); }
void StreamSender::register_memory(Bytes memory) { driver_->register_memory(memory); }

std::uint64_t StreamSender::released() { return driver_->released(); }

void StreamSender::push() {
  driver_->with_protocol([](const SenderProtocol&) {});
}
void StreamSender::finish() { driver_->finish(); }
bool StreamSender::wait_writable(std::chrono::nanoseconds timeout) {
  return driver_->wait_writable(timeout);
}
bool StreamSender::flush(std::chrono::nanoseconds timeout) { return driver_->flush(timeout); }
bool StreamSender::wait_finished(std::chrono::nanoseconds timeout) {
  return driver_->wait_finished(timeout);
}

std::optional<SenderEvent> StreamSender::next_event(std::chrono::nanoseconds timeout) {
  return driver_->next_event(timeout);
}

void StreamSender::evict(ReceiverId receiver) {
  driver_->with_protocol(
      [receiver](SenderProtocol& protocol) { protocol.evict(receiver, "the sender evicted it"); });
}

std::string StreamSender::diagnosis() const { return driver_->diagnosis(); }
std::string StreamSender::key_mismatch() const { return driver_->driver().key_mismatch(); }
int StreamSender::fd() { return driver_->driver().fd(); }

}  // namespace verbcast
