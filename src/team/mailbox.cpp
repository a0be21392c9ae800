#include "team/mailbox.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

// What a kept letter costs besides its bytes, so that empty ones count towards the limit too.
constexpr std::size_t letter_overhead = 96;

}  // namespace

void Mailbox::post(Send& send) {
  sends_[send.upward ? 1 : 0].push_back(&send);
  ++posted_;
  has_sent_ = true;
}

void Mailbox::post(Receive& receive) {
  Inbox& inbox = inboxes_[receive.origin];
  ++posted_;
  const auto letter = std::ranges::find(inbox.kept, receive.context,
                                        [](const Letter& each) { return each.envelope.context; });
  if (letter == inbox.kept.end()) {
    inbox.posted.push_back(&receive);
  } else {
    deliver(*letter, receive);
    kept_bytes_ -= letter_overhead + letter->bytes.size();
    inbox.kept.erase(letter);
  }
  review(receive.origin, inbox);
}

void Mailbox::review(Origin origin, const Inbox& inbox) {
  const bool awaits = !inbox.posted.empty() || inbox.filling != nullptr;
  transport_.inbound().set_awaited(origin, awaits);
  if (!awaits && inbox.kept.empty() && inbox.remaining == 0) inboxes_.erase(origin);
}

void Mailbox::advance(Time now) {
  // A step longer than a keepalive means that this process was stopped.
  if (sending_since_ != never) sending_time_ += std::min(now - sending_since_, keepalive);
  for (const bool upward : {true, false}) append_sends(upward);
  transport_.send_streams(now);
  if (!sends_[0].empty() || !transport_.is_flowing()) {
    for (Send* const each : appended_) each->done = true;
    finished_ += appended_.size();
    appended_.clear();
  }
  sending_since_ = transport_.sender(false).is_limited_by_paths() ? now : never;
  transport_.inbound().for_each_unread([this](RankStream& from) {
    if (from.peek() == nullptr) return;
    Inbox& inbox = inboxes_[from.origin];
    drain(from, inbox);
    review(from.origin, inbox);
  });
}

bool Mailbox::can_append() const noexcept { return can_append(false) || can_append(true); }

bool Mailbox::can_append(bool upward) const noexcept {
  const std::deque<Send*>& sends = sends_[upward ? 1 : 0];
  if (sends.empty()) return false;
  const Send& first = *sends.front();
  return transport_.has_room_for(upward,
                                 first.begun ? first.rest.size() : encoded_size(Envelope{}));
}

void Mailbox::append_sends(bool upward) {
  std::deque<Send*>& sends = sends_[upward ? 1 : 0];
  while (can_append(upward) && transport_.wants_chunks(upward)) {
    Send& first = *sends.front();
    if (std::exchange(first.begun, true)) {
      transport_.append_chunk(upward, first.rest);
    } else {
      if (!upward) transport_.set_share(first.share);
      transport_.sender(upward).append(
          encode(Envelope{first.context, first.rest.size(), first.note}), false);
    }
    if (!first.rest.empty()) continue;
    appended_.push_back(&first);
    sends.pop_front();
  }
}

void Mailbox::drain(RankStream& from, Inbox& inbox) {
  for (const Delivery* next = from.peek(); next != nullptr; next = from.peek()) {
    const Bytes message = next->payload;
    if (next->kind == Delivery::Kind::lost) {
      if (inbox.posted.empty() && inbox.filling == nullptr) return;
      throw make_error(Status::closed, "rank {} has left the team", from.origin.rank);
    }
    if (next->kind != Delivery::Kind::message ||
        (inbox.remaining > 0 ? message.size() > inbox.remaining
                             : message.size() != encoded_size(Envelope{})))
      throw broken_protocol(from.origin.rank);

    const bool is_envelope = inbox.remaining == 0;
    if (is_envelope && !open(inbox, decode<Envelope>(message).value_or(Envelope{}))) return;
    if (!is_envelope) add_chunk(inbox, message);
    transport_.inbound().pop(from);
    if (inbox.remaining == 0) {
      from.stream.recall();
      close(inbox);
    } else if (is_envelope && inbox.filling != nullptr &&
               inbox.filling->into.size() == inbox.remaining) {
      transport_.receive_into(from, inbox.filling->into);
    }
  }
}

void Mailbox::add_chunk(Inbox& inbox, Bytes chunk) {
  if (inbox.filling == nullptr) {
    inbox.letter.bytes.insert(inbox.letter.bytes.end(), chunk.begin(), chunk.end());
  } else if (inbox.filling->size == inbox.filling->into.size()) {
    settle_chunk(chunk, inbox.filling->into.last(inbox.remaining).data());
  }
  inbox.remaining -= chunk.size();
}

Mailbox::Receive* Mailbox::take_posted(Inbox& inbox, const Envelope& envelope) {
  const auto found = std::ranges::find(inbox.posted, envelope.context, &Receive::context);
  if (found == inbox.posted.end()) return nullptr;
  Receive* const receive = *found;
  inbox.posted.erase(found);
  receive->size = envelope.size;
  receive->note = envelope.note;
  return receive;
}

bool Mailbox::open(Inbox& inbox, const Envelope& envelope) {
  inbox.filling = take_posted(inbox, envelope);
  const bool is_eager = envelope.size < eager_limit && kept_bytes_ < most_kept;
  if (inbox.filling == nullptr && !is_eager && inbox.posted.empty()) return false;
  inbox.letter.envelope = envelope;
  inbox.remaining = envelope.size;
  return true;
}

void Mailbox::close(Inbox& inbox) {
  if (inbox.filling != nullptr) {
    std::exchange(inbox.filling, nullptr)->done = true;
    ++finished_;
    return;
  }
  Letter letter = std::exchange(inbox.letter, {});
  if (Receive* const receive = take_posted(inbox, letter.envelope))
    return deliver(letter, *receive);
  kept_bytes_ += letter_overhead + letter.bytes.size();
  inbox.kept.push_back(std::move(letter));
}

void Mailbox::deliver(const Letter& letter, Receive& receive) noexcept {
  receive.size = letter.envelope.size;
  receive.note = letter.envelope.note;
  if (receive.size == receive.into.size()) append(receive.into.data(), letter.bytes);
  receive.done = true;
  ++finished_;
}

}  // namespace verbcast::detail
