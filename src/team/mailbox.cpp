#include "team/mailbox.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

// What a kept letter costs besides its bytes, so that empty ones count towards the limit too.
constexpr std::size_t letter_overhead = 96;

}  // namespace

void Mailbox::post(Send& send) {
  sends_.push_back(&send);
  has_sent_ = true;
}

void Mailbox::post(Receive& receive) {
  Inbox& inbox = inboxes_.at(receive.rank);
  const auto letter = std::ranges::find(inbox.kept, receive.context,
                                        [](const Letter& each) { return each.envelope.context; });
  if (letter == inbox.kept.end()) return inbox.posted.push_back(&receive);
  deliver(*letter, receive);
  kept_bytes_ -= letter_overhead + letter->bytes.size();
  inbox.kept.erase(letter);
}

void Mailbox::advance(Time now) {
  // A step longer than a keepalive means that this process was stopped.
  if (sending_since_ != never) sending_time_ += std::min(now - sending_since_, keepalive);
  append_sends();
  transport_.send_stream(now);
  if (!sends_.empty() || !transport_.is_flowing()) {
    for (Send* const each : appended_) each->done = true;
    appended_.clear();
  }
  sending_since_ = transport_.sender().is_limited_by_paths() ? now : never;
  transport_.for_each_unread([this](RemoteRank& from) { drain(from); });
}

bool Mailbox::can_append() const noexcept {
  if (sends_.empty()) return false;
  const Send& first = *sends_.front();
  return transport_.sender().has_room_for(
      first.begun ? transport_.next_chunk(first.rest.size()) : encoded_size(Envelope{}), false);
}

// The caller needs all its receives, so the one that takes longest decides.
Time Mailbox::coalesce_until() const noexcept {
  Time latest{};
  for (const RemoteRank& each : transport_.ranks().all()) {
    if (inboxes_[each.rank].filling != nullptr)
      latest = std::max(latest, each.stream.coalesce_until());
  }
  return latest;
}

void Mailbox::append_sends() {
  while (can_append() && transport_.wants_chunks()) {
    Send& first = *sends_.front();
    if (std::exchange(first.begun, true)) {
      transport_.append_chunk(first.rest);
    } else {
      transport_.sender().set_share(first.share);
      transport_.sender().append(encode(Envelope{first.context, first.rest.size(), first.note}),
                                 false);
    }
    if (!first.rest.empty()) continue;
    appended_.push_back(&first);
    sends_.pop_front();
  }
}

void Mailbox::drain(RemoteRank& from) {
  Inbox& inbox = inboxes_[from.rank];
  for (const Delivery* next = from.peek(); next != nullptr; next = from.peek()) {
    const Bytes message = next->payload;
    if (next->kind == Delivery::Kind::lost) {
      if (inbox.posted.empty() && inbox.filling == nullptr) return;
      throw make_error(Status::closed, "rank {} has left the team", from.rank);
    }
    if (next->kind != Delivery::Kind::message ||
        (inbox.remaining > 0 ? message.size() > inbox.remaining
                             : message.size() != encoded_size(Envelope{})))
      throw broken_protocol(from.rank);

    const bool is_envelope = inbox.remaining == 0;
    if (is_envelope && !open(inbox, decode<Envelope>(message).value_or(Envelope{}))) return;
    if (!is_envelope) add_chunk(inbox, message);
    transport_.pop(from);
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
}

}  // namespace verbcast::detail
