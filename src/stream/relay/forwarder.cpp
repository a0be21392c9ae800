#include "stream/relay/forwarder.hpp"

namespace verbcast::detail {

// One that stays keeps its place in the queue.
void Forwarder::set_children(std::span<const Route::Child> children) {
  const std::vector<Child> before = std::exchange(children_, {});
  wanted_ = 0;
  for (const Route::Child& each : children) {
    const auto known = std::ranges::find(before, each.address, &Child::address);
    children_.push_back({each, known != before.end() ? known->next : queue_.size()});
    wanted_ |= each.stripes;
  }
  if (children_.empty()) queue_.clear();
}

void Forwarder::add(const Message& packet, Stripes stripes, Time now) {
  constexpr std::size_t most_waiting = 2048;
  constexpr Duration longest_wait = std::chrono::milliseconds(20);
  const bool is_full = queue_.size() >= most_waiting ||
                       (!queue_.empty() && now - queue_.front().since > longest_wait);
  if ((stripes & wanted_) == 0 || is_full) return;
  queue_.push_back(
      {std::pmr::vector<std::byte>(packet.size(), queue_.get_allocator()), stripes, now});
  gather(queue_.back().bytes.data(), packet);
}

void Forwarder::flush(PacketSink& sink) {
  while (!queue_.empty()) {
    Child& furthest_behind = *std::ranges::min_element(children_, {}, &Child::next);
    const std::size_t done = furthest_behind.next;
    queue_.erase(queue_.begin(), queue_.begin() + static_cast<std::ptrdiff_t>(done));
    for (Child& each : children_) each.next -= done;
    if (queue_.empty() || !send_batch(furthest_behind, sink)) return;
  }
}

bool Forwarder::send_batch(Child& child, PacketSink& sink) {
  constexpr std::size_t most = 32;  // They share a system call, and the other children wait.
  parts_.clear();
  std::size_t end = child.next;
  for (; end < queue_.size() && parts_.size() < most; ++end) {
    if ((queue_[end].stripes & child.stripes) != 0) add_parts(end, child);
  }
  batch_.clear();
  for (const Part& each : parts_) {
    batch_.push_back(each.piece_header ? Message{*each.piece_header, {&each.bytes, 1}}
                                       : Message{each.bytes});
  }
  const SendResult result = batch_.empty() ? SendResult{} : sink.send({child.address}, batch_);
  const bool is_full = result.status == Status::queue_full;
  child.next = is_full ? parts_[result.sent].packet : end;
  return !is_full;
}

void Forwarder::add_parts(std::size_t packet, const Child& child) {
  const Bytes whole = queue_[packet].bytes;
  PacketHeader header = decode<PacketHeader>(whole).value_or(PacketHeader{});
  const std::size_t limit =
      child.piece_size != 0 ? std::min<std::size_t>(child.piece_size, packet_size_) : packet_size_;
  if (header.type() != PacketType::heartbeat && whole.size() <= limit)
    return parts_.push_back({packet, whole});

  // Of equal sizes, so that the kernel can send them as one.
  const std::size_t room = limit - PacketHeader::size;
  const std::size_t count = (whole.size() + room - 1) / room;
  const std::size_t size = (whole.size() + count - 1) / count;
  header.version_and_type = PacketHeader::of(PacketType::piece, {}).version_and_type;
  header.flags = queue_[packet].stripes & child.stripes;
  for (std::size_t offset = 0; offset < whole.size(); offset += size) {
    header.sequence = PiecePlace{whole.size(), offset}.as_sequence();
    parts_.push_back(
        {packet, whole.subspan(offset, std::min(size, whole.size() - offset)), encode(header)});
  }
}

}  // namespace verbcast::detail
