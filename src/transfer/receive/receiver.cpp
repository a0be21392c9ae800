#include "transfer/receive/receiver.hpp"

#include "base/host_name.hpp"
#include "transfer/receive/ordered_store.hpp"
#include "transfer/receive/tree_store.hpp"

namespace verbcast::transfer {
namespace {

using namespace std::chrono_literals;

constexpr const char* too_late = "the transfer on this group began without this receiver";

FileReceiverOptions for_one_transfer(FileReceiverOptions options) {
  ReceiverOptions& stream = options.stream;
  stream.max_streams = 1;
  stream.window = 0;
  stream.max_message = max_message_size;
  stream.confirm_at_end = stream.from_oldest = false;
  stream.read_delay = 1ms;
  if (stream.name.empty()) stream.name = detail::host_name();
  return options;
}

}  // namespace

Receiver::Receiver(const std::string& path, const Group& group, FileReceiverOptions options)
    : options_(for_one_transfer(std::move(options))),
      destination_(path, options_),
      stream_(detail::Rounds::open_receiver(group, options_.stream, hash_label(options_.label))),
      context_{
          offer_,
          manifest_,
          options_,
          pulse_,
          [this] { answer(serialise(ReceiverPulse{.syncing = true})); },
          [this](TransferEvent::Kind kind, std::string text) { raise(kind, std::move(text)); }} {}

bool Receiver::run() try {
  // The stream repeats our last answer only while it is open. It ends at the deadline if the sender
  // has died.
  while (!is_dismissed_) receive();
  return true;
} catch (const Stopped&) {
  if (store_ && !done_) store_->abandon(true);
  return done_;
} catch (const FileError& error) {
  if (error.status() != Status::queue_full) leave(error.for_peer);
  if (store_) store_->abandon(false);  // What it holds may be why the disk is full.
  throw;
} catch (const std::exception& error) {
  leave(error.what());
  if (store_ && !done_) store_->abandon(true);
  throw;
}

void Receiver::receive() {
  for (const Delivery& delivery : stream_.receive(Pulse::period)) {
    if (!done_) on_delivery(delivery);
    is_dismissed_ = done_ && delivery.kind >= Delivery::Kind::ended;
  }
  pulse_();
  // A StreamReceiver never goes back to a sender that it has given up, but a new one may. It
  // cannot be opened during an outage.
  if (must_reopen_ && stream_.membership().reason().empty()) {
    const Group group = stream_.membership().group();
    std::ignore = StreamReceiver(std::move(stream_));  // The next may need its port.
    stream_ = detail::Rounds::open_receiver(group, options_.stream, hash_label(options_.label));
    must_reopen_ = false;
  }
}

void Receiver::leave(std::string_view reason) {
  if (!sender_) return;
  stream_.leave(*sender_, reason);
  stream_.flush(500ms);  // A few of the sender's keepalives, each of which gets it said again.
}

void Receiver::on_delivery(const Delivery& delivery) {
  using Kind = Delivery::Kind;
  switch (delivery.kind) {
    case Kind::started:
      sender_ = delivery.stream;
      has_missed_some_ = false;
      if (delivery.number != 0) note_gap();
      lent_until_ = 0;
      return raise(TransferEvent::Kind::joined);
    case Kind::message: {
      const std::optional<TransferMessage> message = parse_message(delivery.payload);
      if (!message ||
          (!has_offer_ && !has_missed_some_ && !std::holds_alternative<Offer>(*message)))
        fail_as_foreign();
      std::visit([this](const auto& content) { this->on_message(content); }, *message);
      return lend_buffers(delivery.number, delivery.stream);
    }
    case Kind::gap:
      if (delivery.status != Status::ok) fail_as_foreign();
      return note_gap();
    case Kind::ended: fail_as_foreign();
    case Kind::refused:
      fail(delivery.status == Status::no_resources ? too_late : "cannot take the transfer",
           delivery);
    case Kind::evicted: fail("the sender went on without this receiver", delivery);
    case Kind::lost: return on_sender_lost(delivery);
    case Kind::slow: return;
  }
}

// The offer may have been in it, and the sender must hear of us all the same.
void Receiver::note_gap() {
  has_missed_some_ = true;
  missed_manifest_ = !store_;
  answered_ = 0;
  if (!has_offer_) pulse_due_ = std::min(pulse_due_, Clock::now());
}

// A message that receive() has given already is refused, and lies in the stream's own memory.
void Receiver::lend_buffers(std::uint64_t done, StreamId stream) {
  constexpr std::size_t ring_size = 2;  // More than one receive() reads, and it stays in the cache.
  if (buffers_.empty()) buffers_.assign(ring_size, std::vector<std::byte>(max_message_size));
  for (lent_until_ = std::max(lent_until_, done + 1); lent_until_ <= done + ring_size;
       ++lent_until_)
    stream_.receive_into(stream, lent_until_, buffers_[lent_until_ % ring_size]);
}

void Receiver::on_sender_lost(const Delivery& delivery) {
  const bool silent = delivery.status == Status::timed_out;
  if (has_offer_ && silent)
    throw Error(Status::timed_out, "the sender has fallen silent: " + stream_.diagnosis());
  if (has_offer_) fail("the sender gave the transfer up", delivery);
  sender_.reset();
  pulse_due_ = detail::never;
  must_reopen_ = silent;
  raise(TransferEvent::Kind::went, stream_.reason(delivery.stream));
}

void Receiver::on_message(const Offer& offer) {
  if (!has_offer_) begin(offer);
  if (offer.question == 0 || std::exchange(answered_, offer.question) == offer.question) return;
  Needs needs{.question = offer.question,
              .entries = manifest_.size(),
              .damaged = std::exchange(damaged_, false)};
  if (store_) store_->tell(needs);
  if (std::exchange(has_new_pieces_, false) && needs.work_left > 0) ++round_;
  answer(serialise(needs));
}

void Receiver::begin(const Offer& offer) {
  if (offer.kind == Offer::Kind::pipe && has_missed_some_) throw Error(Status::closed, too_late);
  if (!options_.label.empty() && offer.label != options_.label)
    throw Error(Status::closed, "the transfer on this group has another label");
  offer_ = offer;
  has_offer_ = true;
  round_ = 1;
  destination_.require_to_take(offer.kind);
  // Spread out, so that a crowd's pulses do not come all at once.
  const std::uint64_t first_ms = static_cast<std::uint64_t>(stream_.id()) % (offer.pulse_ms + 1ULL);
  pulse_due_ = Clock::now() + std::chrono::milliseconds(first_ms);
  raise(TransferEvent::Kind::started);
  if (offer.kind == Offer::Kind::pipe) open_store();
}

// The sender always cuts the manifest at the same entries.
void Receiver::on_message(const ManifestPart& part) {
  if (!has_offer_ || store_ || part.first != manifest_.size()) return;
  if (const char* const reason = manifest_.decode(part.entries))
    throw detail::make_error(Status::unsupported, "the sender's manifest is refused: {}", reason);
  if (manifest_.size() < offer_.entries) return;
  if (manifest_.size() != offer_.entries || manifest_.bytes() != offer_.size ||
      manifest_.is_folder() != (offer_.kind == Offer::Kind::folder))
    fail_as_foreign();
  open_store();
}

void Receiver::open_store() {
  if (offer_.kind == Offer::Kind::pipe || destination_.is_direct()) {
    store_ = std::make_unique<OrderedStore>(destination_, context_);
    return;
  }
  destination_.discard();
  store_ = std::make_unique<TreeStore>(destination_.target(), destination_.given(),
                                       options_.stream.name, context_);
}

void Receiver::on_message(const Pieces& pieces) {
  if (!store_) return;
  has_new_pieces_ = true;
  const Time start = Clock::now();
  for (Bytes rest = pieces.bytes; !rest.empty();) {
    const std::optional<Piece> piece = Piece::read(rest);
    if (piece && piece->is_intact(offer_.seed)) {
      store_->take(*piece);
      continue;
    }
    if (offer_.kind == Offer::Kind::pipe)
      throw Error(Status::system, "what arrived does not have the sender's hash");
    if (!std::exchange(damaged_, true))
      raise(TransferEvent::Kind::warning, "the network has damaged data; asking for it again");
    if (!piece) break;
  }
  time_writing_ += Clock::now() - start;
  pulse_();
}

void Receiver::on_message(const Finish& finish) {
  if (std::ranges::find(finish.receivers, stream_.id()) == finish.receivers.end()) return;
  if (!store_) fail_as_foreign();
  store_->finish(finish);
  done_ = true;
  answer(serialise(Done{store_->changes()}));
}

void Receiver::beat() {
  if (const Time now = Clock::now(); now >= pulse_due_ && !done_) {
    pulse_due_ = now + std::chrono::milliseconds(offer_.pulse_ms);
    const std::uint64_t taken = changes().bytes;
    const auto bytes = static_cast<double>(taken - std::exchange(bytes_at_pulse_, taken));
    const Duration writing = std::exchange(time_writing_, {});
    const bool was_busy = 4 * writing > 3 * (now - std::exchange(pulsed_at_, now));
    const double rate = was_busy ? bytes / detail::in_seconds(writing) : 0;
    answer(serialise(
        ReceiverPulse{.write_rate = static_cast<std::uint64_t>(rate),
                      .missed_manifest = std::exchange(missed_manifest_, false) && !store_}));
  }
  if (sender_ && !done_) {
    const bool relayed = stream_.is_relayed(*sender_);
    if (std::exchange(relayed_, relayed) != relayed)
      raise(relayed ? TransferEvent::Kind::relayed : TransferEvent::Kind::reached);
  }
  if (options_.keep_going && !options_.keep_going()) throw Stopped();
}

void Receiver::answer(Bytes message) {
  if (sender_) detail::Rounds::answer(stream_, *sender_, message);
}

TransferProgress Receiver::progress() const {
  return {round_, store_ ? store_->bytes_in_place() : 0,
          offer_.kind == Offer::Kind::pipe ? std::nullopt : std::optional(offer_.size)};
}

void Receiver::raise(TransferEvent::Kind kind, std::string text) const {
  if (options_.on_event) options_.on_event({.kind = kind, .text = std::move(text)});
}

void Receiver::fail(const char* what, const Delivery& delivery) const {
  const std::string reason = stream_.reason(delivery.stream);
  throw Error(Status::closed, reason.empty() ? what : fmt::format("{}: {}", what, reason));
}

}  // namespace verbcast::transfer
