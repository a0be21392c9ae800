#include "transfer/file_receiver.hpp"

#include <utility>

#include <fmt/core.h>

namespace verbcast::transfer {
namespace {

using namespace std::chrono_literals;

constexpr const char* too_late = "the transfer on this group began without this receiver";
constexpr const char* wrong_hash = "what arrived does not have the sender's hash";
constexpr const char* not_a_file =
    "the stream on this group is not a whole file from 'verbcast put'";

ReceiverOptions for_one_file(ReceiverOptions options) {
  options.max_streams = 1;
  options.max_message = max_message_size;
  options.confirm_at_end = false;
  options.read_delay = 1ms;
  return options;
}

}  // namespace

FileReceiver::FileReceiver(Destination& destination, const Group& group, ReceiverOptions options,
                           const StopSource& stop, Callbacks callbacks)
    : destination_(destination),
      options_(for_one_file(std::move(options))),
      stream_(group, options_),
      stop_(stop),
      callbacks_(std::move(callbacks)) {}

bool FileReceiver::receive_file() try {
  constexpr auto slice = 50ms;  // How soon a stop is noticed.
  while (phase_ != Phase::done && !stop_.requested()) {
    for (const Delivery& delivery : stream_.receive(slice)) {
      if (phase_ != Phase::done) on_delivery(delivery);
    }
    callbacks_.on_progress(written());
    if (const auto now = std::chrono::steady_clock::now(); sender_ && now >= path_seen_ + slice) {
      path_seen_ = now;
      const bool relayed = stream_.is_relayed(*sender_);
      if (std::exchange(relayed_, relayed) != relayed) callbacks_.on_path(relayed);
    }
    if (phase_ == Phase::awaiting_repeat && !sender_ &&
        std::chrono::steady_clock::now() > repeat_due_)
      throw std::runtime_error("data arrived damaged, and the sender has not sent it again");
    // A StreamReceiver never goes back to a sender that it has given up, but a new one may. It
    // cannot be opened during an outage.
    if (must_reopen_ && stream_.membership().reason().empty()) {
      const Group group = stream_.membership().group();
      std::ignore = StreamReceiver(std::move(stream_));  // The next may need its port.
      stream_ = StreamReceiver(group, options_);
      must_reopen_ = false;
    }
  }
  return phase_ == Phase::done;
} catch (const OutputBlocked&) {
  throw;
} catch (const FileError& error) {
  leave(error.for_peer);
  throw;
} catch (const std::exception& error) {
  leave(error.what());
  throw;
}

void FileReceiver::leave(std::string_view reason) {
  if (!sender_) return;
  stream_.leave(*sender_, reason);
  stream_.flush(500ms);  // A few of the sender's keepalives, each of which gets it said again.
}

void FileReceiver::on_delivery(const Delivery& delivery) {
  using Kind = Delivery::Kind;
  switch (delivery.kind) {
    case Kind::started:
      sender_ = delivery.stream;
      if (delivery.number != 0) fail(too_late, delivery);
      lent_until_ = 0;
      if (phase_ != Phase::awaiting_repeat) callbacks_.on_phase(phase_ = Phase::welcomed);
      return;
    case Kind::message: {
      const std::optional<TransferMessage> message = parse_message(delivery.payload);
      if (!message) throw std::runtime_error(not_a_file);
      std::visit([this](const auto& content) { this->on_message(content); }, *message);
      return lend_chunks(delivery.number, delivery.stream);
    }
    case Kind::ended: return on_ended(delivery.stream);
    case Kind::refused:
      fail(delivery.status == Status::unsupported ? "cannot take the transfer" : too_late,
           delivery);
    case Kind::gap: throw std::runtime_error(delivery.status == Status::ok ? too_late : not_a_file);
    case Kind::evicted: fail("the sender went on without this receiver", delivery);
    case Kind::lost: return on_sender_lost(delivery);
    case Kind::slow: return;
  }
}

// A message that receive() has given already is refused, and lies in the stream's own memory.
void FileReceiver::lend_chunks(std::uint64_t done, StreamId stream) {
  constexpr std::size_t ring_size = 2;  // More than one receive() reads, and it stays in the cache.
  chunks_.resize(ring_size);
  for (lent_until_ = std::max(lent_until_, done + 1); lent_until_ <= done + ring_size;
       ++lent_until_)
    stream_.receive_into(stream, lent_until_, chunks_[lent_until_ % ring_size].whole());
}

void FileReceiver::on_ended(StreamId stream) {
  if (phase_ == Phase::damaged) {
    stream_.leave(stream, damage_reason(written()));
    first_stream_ = stream;
    sender_.reset();
    // The sender first gives its other receivers six deadlines to confirm.
    repeat_due_ = std::chrono::steady_clock::now() + (7 * options_.deadline);
    phase_ = Phase::awaiting_repeat;
    return;
  }
  require(Phase::verified);
  for (const std::string& warning : destination_.commit()) callbacks_.on_warning(warning);
  stream_.confirm(stream);
  phase_ = Phase::done;
}

void FileReceiver::on_sender_lost(const Delivery& delivery) {
  const bool silent = delivery.status == Status::timed_out;
  if (phase_ >= Phase::receiving) {
    if (silent) throw std::runtime_error("the sender has fallen silent: " + stream_.diagnosis());
    fail("the sender gave the transfer up", delivery);
  }
  sender_.reset();
  must_reopen_ = silent;
  callbacks_.on_phase(phase_ = Phase::sender_gone);
}

void FileReceiver::on_message(const Offer& offer) {
  require(Phase::welcomed);
  destination_.begin(offer);
  may_ask_again_ = offer.known_size().has_value();
  phase_ = Phase::receiving;
  callbacks_.on_offer(offer);
}

void FileReceiver::on_message(const Repeat& repeat) {
  if (phase_ != Phase::awaiting_repeat || StreamId{repeat.first_stream} != first_stream_)
    throw std::runtime_error(too_late);
  offset_ = repeat.offset;
  phase_ = Phase::receiving;
}

void FileReceiver::on_message(const Chunk& chunk) {
  if (phase_ == Phase::damaged) return;
  require(Phase::receiving);
  // A repeat begins at the first damage of any receiver.
  if (std::exchange(offset_, offset_ + chunk.bytes.size()) < written()) return;
  if (Chunk::of(chunk.bytes, written()).hash != chunk.hash) {
    if (!std::exchange(may_ask_again_, false)) throw std::runtime_error(wrong_hash);
    callbacks_.on_warning(fmt::format(
        "the network has damaged data after byte {}; asking for the rest again", written()));
    phase_ = Phase::damaged;
    return;
  }
  destination_.write(chunk.bytes);
  digest_.add(chunk);
}

void FileReceiver::on_message(const End& end) {
  if (phase_ == Phase::damaged) return;
  require(Phase::receiving);
  if (end != digest_.end()) throw std::runtime_error(wrong_hash);
  phase_ = Phase::verified;
}

void FileReceiver::on_message(const Abort& abort) {
  throw std::runtime_error("the sender gave the transfer up: " + abort.reason);
}

void FileReceiver::require(Phase phase) const {
  if (phase_ != phase) throw std::runtime_error(not_a_file);
}

void FileReceiver::fail(const char* what, const Delivery& delivery) const {
  const std::string reason = stream_.reason(delivery.stream);
  throw std::runtime_error(reason.empty() ? what : fmt::format("{}: {}", what, reason));
}

}  // namespace verbcast::transfer
