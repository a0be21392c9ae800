// The C API's data path. Like the C++ one, it allocates nothing.
#include <climits>
#include <memory>

#include "base/scratch.hpp"
#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;

namespace {

using detail::Scratch;

constexpr std::size_t max_part = 128;

std::optional<std::uint32_t> immediate_of(const auto& from) noexcept {
  return from.has_immediate ? std::optional(from.immediate) : std::nullopt;
}

/// Calls `send_part` with what is left of `items`, until all is sent or it stops short.
template <typename Item, typename SendPart>
int send_in_parts(Item* items, std::size_t count, SendPart send_part) {
  if (count == 0) return 0;
  const std::span<Item> all(&required(items, "the batch"), std::min<std::size_t>(count, INT_MAX));
  std::size_t sent = 0;
  SendResult result;
  while (result && sent < all.size()) {
    result = send_part(all.subspan(sent));
    sent += result.sent;
  }
  return sent > 0 ? static_cast<int>(sent) : code_of_send(result);
}

bool is_well_formed(const verbcast_message& message) noexcept {
  return message.piece_count == 0 ||
         (message.pieces != nullptr && message.piece_count <= VERBCAST_MAX_PIECES &&
          std::all_of(message.pieces, message.pieces + message.piece_count, [](const iovec& each) {
            return each.iov_base != nullptr || each.iov_len == 0;
          }));
}

template <typename Send>
int send_messages(const verbcast_message* messages, std::size_t count, Send send) {
  return send_in_parts(messages, count, [&](std::span<const verbcast_message> rest) {
    Scratch<Message, max_part> batch;
    Scratch<Bytes, 2 * max_part> pieces;
    for (const verbcast_message& from : rest) {
      if (!is_well_formed(from) || batch.room() == 0 || pieces.room() < from.piece_count) break;
      for (const iovec& each : std::span(from.pieces, from.piece_count)) {
        pieces.add(bytes_at(each.iov_base, each.iov_len));
      }
      const std::span<const Bytes> own = pieces.items().last(from.piece_count);
      batch.add(own.empty() ? Message{{}, {}, immediate_of(from)}
                            : Message{own.front(), own.subspan(1), immediate_of(from)});
    }
    if (!batch.items().empty()) return send(std::span<const Message>(batch.items()));
    // Only the first message can be blamed by an exception; a later one must not hide the count.
    if (rest.data() != messages) return SendResult{.status = Status::invalid_argument};
    throw detail::make_error(Status::invalid_argument,
                             "a message's pieces are null, or more than {}", VERBCAST_MAX_PIECES);
  });
}

/// The C++ handle that lives in a C struct's `opaque` field. Neither points into itself, so the
/// struct may be moved as bytes.
template <typename Handle>
Handle* handle_in(auto& holder) noexcept {
  static_assert(sizeof(Handle) <= sizeof holder.opaque &&
                alignof(Handle) <= alignof(std::uint64_t));
  return reinterpret_cast<Handle*>(&holder.opaque);
}

}  // namespace

int verbcast_receive(verbcast_endpoint* endpoint, verbcast_datagram* datagrams, size_t capacity,
                     int64_t timeout) {
  return guarded([&] {
    verbcast_datagram* to = &required(datagrams, "datagrams");
    const auto batch = required(endpoint, "endpoint")
                           .endpoint.receive_batch(std::chrono::nanoseconds(timeout), capacity);
    for (const Datagram& from : batch) {
      *to++ = {from.payload.data(),
               from.payload.size(),
               from.immediate.value_or(0),
               from.immediate.has_value(),
               from.is_reply(),
               to_c(from.source),
               to_c(from.group)};
    }
    return static_cast<int>(batch.size());
  });
}

int verbcast_send(verbcast_membership* membership, const void* payload, size_t size) {
  return guarded([&] {
    return code_of_send(
        required(membership, "membership").membership.send(bytes_at(payload, size)));
  });
}

int verbcast_send_batch(verbcast_membership* membership, const verbcast_message* messages,
                        size_t count) {
  return guarded([&] {
    Membership& member = required(membership, "membership").membership;
    return send_messages(messages, count, [&](auto batch) { return member.send(batch); });
  });
}

int verbcast_reply(verbcast_endpoint* endpoint, const verbcast_peer* peer,
                   const verbcast_message* messages, size_t count) {
  return guarded([&] {
    Endpoint& from = required(endpoint, "endpoint").endpoint;
    const Peer to = to_cpp(required(peer, "peer"));
    return send_messages(messages, count, [&](auto batch) { return from.reply(to, batch); });
  });
}

int verbcast_wait_writable(verbcast_endpoint* endpoint, int64_t timeout) {
  return guarded([&] {
    return code_of_wait(
        required(endpoint, "endpoint").endpoint.wait_writable(std::chrono::nanoseconds(timeout)));
  });
}

int verbcast_flush(verbcast_endpoint* endpoint, int64_t timeout) {
  return guarded([&] {
    return code_of_wait(
        required(endpoint, "endpoint").endpoint.flush(std::chrono::nanoseconds(timeout)));
  });
}

int verbcast_loan_take(verbcast_endpoint* endpoint, verbcast_loan* loan) {
  return guarded([&] {
    required(loan, "loan") = {};
    Loan taken = required(endpoint, "endpoint").endpoint.loan();
    if (!taken) return fail(Status::queue_full, "every send buffer is on loan or being sent");
    loan->buffer = taken.buffer().data();
    loan->capacity = taken.buffer().size();
    std::construct_at(handle_in<Loan>(*loan), std::move(taken));
    return 0;
  });
}

int verbcast_send_loans(verbcast_membership* membership, verbcast_loan* loans, size_t count) {
  return guarded([&] {
    Membership& member = required(membership, "membership").membership;
    return send_in_parts(loans, count, [&](std::span<verbcast_loan> rest) {
      Scratch<Loan, max_part> batch;
      rest = rest.first(std::min(rest.size(), max_part));
      for (verbcast_loan& from : rest) {
        Loan& loan = batch.add(from.buffer != nullptr ? std::move(*handle_in<Loan>(from)) : Loan{});
        loan.size = from.size;
        loan.immediate = immediate_of(from);
      }
      const SendResult result = member.send(batch.items());
      for (std::size_t i = 0; i < rest.size(); ++i) {
        if (Loan& kept = batch.items()[i]) {
          *handle_in<Loan>(rest[i]) = std::move(kept);
        } else {
          verbcast_loan_release(&rest[i]);
        }
      }
      return result;
    });
  });
}

void verbcast_loan_release(verbcast_loan* loan) {
  if (loan == nullptr || loan->buffer == nullptr) return;
  std::destroy_at(handle_in<Loan>(*loan));
  *loan = {};
}

int verbcast_retain(verbcast_endpoint* endpoint, const verbcast_datagram* datagram,
                    verbcast_retained* retained) {
  return guarded([&] {
    required(retained, "retained") = {};
    const verbcast_datagram& from = required(datagram, "datagram");
    Retained kept = required(endpoint, "endpoint")
                        .endpoint.retain({.payload = bytes_at(from.payload, from.size)});
    retained->payload = kept.payload().data();
    retained->size = kept.payload().size();
    std::construct_at(handle_in<Retained>(*retained), std::move(kept));
  });
}

void verbcast_retained_release(verbcast_retained* retained) {
  if (retained == nullptr || retained->payload == nullptr) return;
  std::destroy_at(handle_in<Retained>(*retained));
  *retained = {};
}

int verbcast_region_register(verbcast_endpoint* endpoint, const void* memory, size_t size,
                             verbcast_region** region) {
  return guarded([&] {
    auto& result = required(region, "region");
    result = new verbcast_region{
        required(endpoint, "endpoint").endpoint.register_memory(bytes_at(memory, size))};
  });
}

void verbcast_region_deregister(verbcast_region* region) { delete region; }

int verbcast_send_in_place(verbcast_membership* membership, verbcast_region* region,
                           const verbcast_message* messages, size_t count) {
  return guarded([&] {
    Membership& member = required(membership, "membership").membership;
    Region& memory = required(region, "region").region;
    return send_messages(messages, count, [&](auto batch) { return member.send(batch, memory); });
  });
}

uint64_t verbcast_region_id(const verbcast_region* region) {
  return region != nullptr ? region->region.id() : 0;
}

uint64_t verbcast_region_completed(const verbcast_region* region) {
  return region != nullptr ? region->region.completed() : 0;
}

int verbcast_region_wait(verbcast_region* region, int64_t timeout) {
  return guarded([&] {
    return code_of_wait(required(region, "region").region.wait(std::chrono::nanoseconds(timeout)));
  });
}
