#include "fabric/shm/sender.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace verbcast::detail::shm {

Sender::Channel& Sender::open(const Gid& group) {
  Channel& channel = groups_[group];
  channel.to_.group = group;
  ++channel.joins_;
  return channel;
}

bool Sender::close(Channel& channel) noexcept {
  if (--channel.joins_ == 0) groups_.erase(Gid(channel.to_.group));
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

  // We store a frame and then load the sleep_count; a receiver stores its sleep_count and then
  // loads the frame. With a full fence in both, one sees the other's store. x86-64 needs it too,
  // since its loads may pass its stores; on ARM it is dmb ish.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const Channel::Reader& reader : channel.readers_) {
    Connection& connection = *reader.connection;
    const std::uint64_t sleep_count = connection.sleep_count->load(std::memory_order_relaxed);
    if (sleep_count % 2 == 1 && std::exchange(connection.woken_for, sleep_count) != sleep_count)
        [[unlikely]] {
      wake(connection);
      if (!connection.socket) channel.epoch_ = 0;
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

// A full socket already has a wake-up in it.
void Sender::wake(Connection& connection) noexcept {
  const int error = connection.socket ? send_control(connection.socket->get(), {}) : 0;
  if (error == EPIPE || error == ECONNRESET) {
    connection.socket.reset();
  } else if (error != 0 && error != EAGAIN) {
    connection.woken_for = 0;
  }
}

bool Sender::find_readers(Channel& channel, std::uint64_t epoch) {
  for (auto& [row, connection] : connections_) {
    if (directory_[row].name != connection.name) connection.socket.reset();
  }
  const bool is_reply = channel.to_.group == Gid{};
  const std::vector<Channel::Reader> before = std::exchange(channel.readers_, {});
  bool reached_all = true;
  for (std::size_t row = 0; row < directory_.rows(); ++row) {
    const std::uint64_t name = directory_[row].name;
    const bool wanted = is_reply ? Qpn{directory_[row].qpn.load()} == channel.to_.qpn
                                 : directory_.may_want(row, channel.to_.group);
    if (name == 0 || !wanted) continue;
    Connection& connection = reach(row, name);
    reached_all = reached_all && (connection.socket || connection.retry == never);
    if (!connection.socket) continue;
    channel.readers_.push_back({&connection, name});
    // So that it can count what it misses, even if that is the very first.
    if (std::ranges::count(before, name, &Channel::Reader::name) == 0) {
      send_control(connection.socket->get(),
                   {ControlMessage::Kind::tally, channel.to_, epoch, channel.sent_});
    }
  }
  channel.epoch_ = reached_all ? epoch : 0;
  return reached_all;
}

Sender::Connection& Sender::reach(std::size_t row, std::uint64_t name) {
  Connection& connection = connections_[row];
  if (std::exchange(connection.name, name) != name) {
    connection.socket.reset();
    connection.retry = {};
  }
  if (connection.socket || Clock::now() < connection.retry) return connection;
  connection.sleep_count = &directory_[row].sleep_count;
  connection.woken_for = 0;
  connection.retry = Clock::now() + std::chrono::milliseconds(10);
  try {
    std::optional<Fd> socket = connect_to(name);
    if (!socket) {
      connection.retry = never;  // It died, and its row is not yet taken again.
    } else if (send_control(
                   socket->get(),
                   {ControlMessage::Kind::ring, {{}, directory_.qpn()}, 0, ring_.position()},
                   ring_.fd()) == 0) {
      connection.socket.emplace(std::move(*socket));
      ++directory_[row].rings_offered;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the datagrams are counted as unsent
  }
  return connection;
}

}  // namespace verbcast::detail::shm
