#include "team/transport.hpp"

#include "base/errors.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

// A chunk is one batch of the sender.
constexpr std::size_t packets_per_chunk = Emitter::max_batch;
// A rank may compute, or stand in a debugger, for as long as it likes.
constexpr std::chrono::years endless{100};

std::vector<ReceiverId> ids_of(RankTable& ranks) {
  std::vector<ReceiverId> ids;
  for (const RemoteRank& each : ranks.all()) ids.push_back(ReceiverId{each.rank});
  return ids;
}

}  // namespace

Error broken_protocol(std::size_t rank) {
  return make_error(Status::system, "what comes from rank {} breaks the team's protocol", rank);
}

TeamTransport::TeamTransport(RankInfo self, const TeamTerms& terms, PacketSink& network)
    : self_(self),
      terms_(terms),
      network_(network),
      context_{ReceiverId{self.rank},
               {.deadline = endless,
                .window = terms.window,
                .max_message = packets_per_chunk * terms.packet_size},
               terms.packet_size,
               network.link()},
      ranks_(self, terms, context_),
      fallback_(network, ranks_),
      sender_(terms.stream_of(self.rank), ids_of(ranks_), terms.window, terms.packet_size,
              fallback_) {
  unread_.reserve(self.size);
}

TeamTransport::NoticeFrom TeamTransport::handle(Bytes packet, const Peer& source, Time now) {
  StreamCounters& counters = context_.counters;
  const PacketType type = decoder_.decode(packet, source);
  if (type == PacketType::malformed || type == PacketType::other_version ||
      packet.size() > terms_.packet_size) {
    ++counters.dropped_malformed;
    return {};
  }
  const PacketHeader& header = decoder_.header();
  const std::uint32_t rank = header.tag - tag_of(terms_.stream_of(0));
  if (type == PacketType::report && rank == self_.rank) {
    on_report(decoder_.report(), source, now);
    return {};
  }
  RemoteRank* const from = ranks_.find(rank);
  if (type == PacketType::report || from == nullptr ||
      (type == PacketType::heartbeat && decoder_.heartbeat().stream != from->stream.stream()) ||
      (type == PacketType::notice && decoder_.notice().stream != from->stream.stream())) {
    ++counters.dropped_foreign;
    return {};
  }
  ++counters.packets;
  counters.packet_bytes += packet.size();
  if (!from->address) from->address = source;
  if (type == PacketType::data) from->stream.on_data(header, decoder_.body(), now);
  if (type == PacketType::parity) from->stream.on_parity(header, decoder_.body(), now);
  if (type == PacketType::heartbeat) on_heartbeat(*from, decoder_.heartbeat(), source, now);
  if (!std::exchange(from->unread, true)) unread_.push_back(from);
  schedule_report(*from);
  return type == PacketType::notice ? NoticeFrom{from, &decoder_.notice()} : NoticeFrom{};
}

void TeamTransport::on_heartbeat(RemoteRank& from, const Heartbeat& heartbeat, const Peer& source,
                                 Time now) {
  from.address = source;
  from.stream.on_heartbeat(heartbeat, source, now);
  if ((heartbeat.flags & Heartbeat::closed) == 0) return;
  from.given_up = true;
  sender_.evict(ReceiverId{from.rank}, "it has left the team");
}

void TeamTransport::on_report(const Report& report, const Peer& source, Time now) {
  // Without multicast, a rank's heartbeats may not reach us to tell of a new address.
  if (is_by_unicast() && report.stream == terms_.stream_of(self_.rank)) {
    if (RemoteRank* const from = ranks_.find(static_cast<std::uint64_t>(report.receiver)))
      from->address = source;
  }
  sender_.handle(report, source, now);
  engage_fallback_if_needed();
}

void TeamTransport::allow_fallback() noexcept {
  fallback_allowed_ = true;
  engage_fallback_if_needed();
}

void TeamTransport::engage_fallback_if_needed() noexcept {
  if (!fallback_allowed_ || !sender_.are_repairs_futile() || is_by_unicast()) return;
  log_line(LogLevel::info, "rank {}: multicast has stopped arriving; sending by unicast",
           self_.rank);
  fallback_.engage();
}

void TeamTransport::send_stream(Time now) {
  sender_.transmit(now);
  while (!sender_.events().empty()) sender_.events().pop();
  // A rank that misses heartbeats gets them the other way too.
  sender_.for_each_missed_heartbeat(now, [this](ReceiverId id, Bytes heartbeat) {
    const std::optional<Peer>& address = ranks_[static_cast<std::size_t>(id)].address;
    if (is_by_unicast()) {
      network_.send_one({}, heartbeat);
    } else if (address && fallback_allowed_) {
      network_.send_one({address}, heartbeat);
    }
  });
}

void TeamTransport::send_reports(Time now) {
  if (now < reports_due_) return;
  // A scan of all ranks takes time. With this pause after each, it costs a few percent of a core.
  constexpr Duration pause_per_rank = std::chrono::microseconds(8);
  next_scan_ = now + (static_cast<Duration::rep>(self_.size) * pause_per_rank);
  reports_due_ = never;
  for (RemoteRank& each : ranks_.all()) {
    const bool due = each.address && each.stream.poll_report(report_, now);
    schedule_report(each);
    if (!due) continue;
    ++context_.counters.reports;
    send_control(&each, encoder_.encode(report_));
  }
}

void TeamTransport::send_notice(const RemoteRank* to, const Notice& notice) {
  send_control(to, encoder_.encode(notice));
}

void TeamTransport::send_control(const RemoteRank* to, Bytes packet) {
  if (to == nullptr || !to->address ||
      network_.send_one({to->address}, packet).status == Status::unsupported)
    network_.send_one({}, packet);
}

void TeamTransport::introduce(Time now) {
  fallback_.set_redundant(true);
  sender_.poll(now);
  fallback_.set_redundant(false);
}

void TeamTransport::close(Time now) {
  fallback_.set_redundant(true);
  sender_.close(now);
}

// At most a quarter of the window, so that a chunk is copied into the ring and not to the heap.
std::size_t TeamTransport::next_chunk(std::size_t unsent) const noexcept {
  const SendWindow& window = sender_.window();
  return std::min(unsent,
                  std::min(window.slots() / 4, packets_per_chunk) * window.fragment_capacity());
}

bool TeamTransport::wants_chunks() noexcept {
  return sender_.window().waiting() < 2 * packets_per_chunk || sender_.backlog() == 0;
}

void TeamTransport::append_chunk(Bytes& unsent) {
  const std::size_t size = next_chunk(unsent.size());
  sender_.append(unsent.first(size), false);
  unsent = unsent.subspan(size);
}

// Every rank has the same window, and so cuts its data into the same chunks.
void TeamTransport::receive_into(RemoteRank& from, std::span<std::byte> memory) {
  if (memory.size() > terms_.packet_size)
    from.stream.lend(from.taken(), memory, next_chunk(memory.size()));
}

void TeamTransport::recall_memory() noexcept {
  for (RemoteRank& each : ranks_.all()) each.stream.recall();
}

void TeamTransport::pop(RemoteRank& from) {
  if (const Delivery* const taken = from.peek(); taken->kind == Delivery::Kind::message) {
    ++context_.counters.messages;
    context_.counters.message_bytes += taken->payload.size();
  }
  from.pop();
  schedule_report(from);
}

}  // namespace verbcast::detail
