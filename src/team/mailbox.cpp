#include "team/mailbox.hpp"

#include <array>

#include "team/chunks.hpp"

namespace verbcast::detail {
namespace {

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

bool Mailbox::can_feed(const SenderProtocol& sender) const noexcept {
  if (sends_.empty()) return false;
  const Send& first = *sends_.front();
  return sender.has_room_for(
      first.begun ? next_chunk(sender.window(), first.rest.size()) : Envelope::wire_size, false);
}

void Mailbox::feed(SenderProtocol& sender) {
  while (can_feed(sender) && wants_chunks(sender)) {
    Send& first = *sends_.front();
    if (std::exchange(first.begun, true)) {
      const std::size_t size = next_chunk(sender.window(), first.rest.size());
      sender.append(first.rest.first(size), false);
      first.rest = first.rest.subspan(size);
    } else {
      std::array<std::byte, Envelope::wire_size> envelope{};
      store_big(envelope.data(), first.context);
      store_big<std::uint64_t>(&envelope[8], first.rest.size());
      envelope[16] = std::byte{first.note};
      sender.set_share(first.share);
      sender.append(envelope, false);
    }
    if (!first.rest.empty()) continue;
    fed_.push_back(&first);
    sends_.pop_front();
  }
}

void Mailbox::complete_sends(SenderProtocol& sender) noexcept {
  if (sends_.empty() && sender.window().waiting() > 0 && sender.backlog() > 0) return;
  for (Send* const each : fed_) each->done = true;
  fed_.clear();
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
                             : message.size() != Envelope::wire_size))
      throw broken_protocol(from.rank);

    if (inbox.remaining == 0) {
      const Envelope envelope{load_big<std::uint64_t>(message.data()),
                              load_big<std::uint64_t>(&message[8]),
                              load<std::uint8_t>(&message[16])};
      if (!open(inbox, envelope)) return;
    } else {
      if (inbox.filling == nullptr) {
        inbox.letter.bytes.insert(inbox.letter.bytes.end(), message.begin(), message.end());
      } else if (inbox.filling->size == inbox.filling->into.size()) {
        append(inbox.filling->into.last(inbox.remaining).data(), message);
      }
      inbox.remaining -= message.size();
    }
    from.pop();
    if (inbox.remaining == 0) close(inbox);
  }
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
