#include "fabric/shm/sender.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace verbcast::detail::shm {

Sender::Channel& Sender::open(const Gid& group) {
  Channel& channel = groups_[group];
  channel.to_.group = group;
  ++channel.links_;
  return channel;
}

bool Sender::close(Channel& channel) noexcept {
  if (--channel.links_ == 0) groups_.erase(Gid(channel.to_.group));
  return !groups_.empty();
}

SendResult Sender::reply(Qpn peer, QKey qkey, std::span<const Message> batch) {
  Channel& channel = peers_[Directory::row_of(peer)];
  if (channel.to_.qpn != peer) {
    channel = {};
    channel.to_.qpn = peer;
  }
  return send(channel, qkey, batch);
}

SendResult Sender::send(Channel& channel, QKey qkey, std::span<const Message> batch) noexcept {
  const std::uint64_t epoch = directory_.epoch();
  if (channel.epoch_ != epoch) [[unlikely]] {
    try {
      if (!find_readers(channel, epoch)) counters_.dropped_unsent += batch.size();
    } catch (const std::bad_alloc&) {
      return {.status = Status::no_resources, .system_error = ENOMEM};
    }
  }
  if (channel.readers_.empty()) return {batch.size()};
  write(channel, qkey, epoch, batch);

  // We store a frame and then load the nap; a receiver stores its nap and then loads the frame.
  // With a full fence in both, one sees the other's store. x86-64 needs it too, since its loads may
  // pass its stores; on ARM it is dmb ish.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const Channel::Reader& reader : channel.readers_) {
    Line& line = *reader.line;
    const std::uint64_t nap = line.nap->load(std::memory_order_relaxed);
    if (nap % 2 == 1 && std::exchange(line.rung_for, nap) != nap) [[unlikely]] {
      wake(line);
      if (!line.socket) channel.epoch_ = 0;
    }
  }
  return {batch.size()};
}

void Sender::write(Channel& channel, QKey qkey, std::uint64_t epoch,
                   std::span<const Message> batch) noexcept {
  while (!batch.empty()) {
    const std::span<std::byte> room =
        ring_.open(sizeof(FrameHeader) + record_size(batch.front().size()));
    std::size_t used = sizeof(FrameHeader);
    std::uint32_t count = 0;
    for (const Message& message : batch) {
      const std::size_t size = message.size();
      if (used + record_size(size) > room.size()) break;
      const RecordHeader record{
          static_cast<std::uint32_t>(size) | (message.immediate ? RecordHeader::has_immediate : 0),
          message.immediate.value_or(0)};
      std::memcpy(&room[used], &record, sizeof record);
      gather(room.data() + used + sizeof record, message);
      used += record_size(size);
      ++count;
    }
    // The line that readers spin on comes last, so that we have to win it from them only once.
    // Field by field: a temporary would be stored in small pieces and loaded in large ones.
    const auto put = [room](std::size_t offset, const auto& field) {
      std::memcpy(&room[offset], &field, sizeof field);
    };
    put(offsetof(FrameHeader, count), count);
    put(offsetof(FrameHeader, to), channel.to_);
    put(offsetof(FrameHeader, qkey), qkey);
    put(offsetof(FrameHeader, epoch), epoch);
    put(offsetof(FrameHeader, first), std::exchange(channel.sent_, channel.sent_ + count));
    ring_.commit(used);
    batch = batch.subspan(count);
  }
}

// A full socket already has a bell in it.
void Sender::wake(Line& line) noexcept {
  const int error = line.socket ? send_note(line.socket->get(), {}) : 0;
  if (error == EPIPE || error == ECONNRESET) {
    line.socket.reset();
  } else if (error != 0 && error != EAGAIN) {
    line.rung_for = 0;
  }
}

bool Sender::find_readers(Channel& channel, std::uint64_t epoch) {
  for (auto& [row, line] : lines_) {
    if (directory_[row].name != line.name) line.socket.reset();
  }
  const bool is_reply = channel.to_.group == Gid{};
  const std::vector<Channel::Reader> before = std::exchange(channel.readers_, {});
  bool reached_all = true;
  for (std::size_t row = 0; row < directory_.rows(); ++row) {
    const std::uint64_t name = directory_[row].name;
    const bool wanted = is_reply ? Qpn{directory_[row].qpn.load()} == channel.to_.qpn
                                 : directory_.may_want(row, channel.to_.group);
    if (name == 0 || !wanted) continue;
    Line& line = reach(row, name);
    reached_all = reached_all && (line.socket || line.retry == never);
    if (!line.socket) continue;
    channel.readers_.push_back({&line, name});
    // So that it can count what it misses, even if that is the very first.
    if (std::ranges::count(before, name, &Channel::Reader::name) == 0) {
      send_note(line.socket->get(), {Note::Kind::tally, channel.to_, epoch, channel.sent_});
    }
  }
  channel.epoch_ = reached_all ? epoch : 0;
  return reached_all;
}

Sender::Line& Sender::reach(std::size_t row, std::uint64_t name) {
  Line& line = lines_[row];
  if (std::exchange(line.name, name) != name) {
    line.socket.reset();
    line.retry = {};
  }
  if (line.socket || Clock::now() < line.retry) return line;
  line.nap = &directory_[row].nap;
  line.rung_for = 0;
  line.retry = Clock::now() + std::chrono::milliseconds(10);
  try {
    std::optional<Fd> socket = connect_line(name);
    if (!socket) {
      line.retry = never;  // It died, and its row is not yet taken again.
    } else if (send_note(socket->get(),
                         {Note::Kind::ring, {{}, directory_.qpn()}, 0, ring_.position()},
                         ring_.fd()) == 0) {
      line.socket.emplace(std::move(*socket));
      ++directory_[row].knocks;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the datagrams are counted as unsent
  }
  return line;
}

}  // namespace verbcast::detail::shm
