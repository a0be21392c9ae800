// Writes an endpoint's datagrams into its one ring, and hands the ring to their receivers.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include <verbcast/datagram.hpp>

#include "base/clock.hpp"
#include "fabric/shm/connection.hpp"
#include "fabric/shm/directory.hpp"

namespace verbcast::detail::shm {

class Sender {
  struct Connection;

 public:
  /// What the sender knows of one destination.
  class Channel {
    friend Sender;
    struct Reader {
      Connection* connection;
      std::uint64_t name;
    };

    Destination to_;
    std::size_t joins_ = 0;
    std::uint64_t sent_ = 0;
    std::uint64_t epoch_ = 0;  // Of `readers_`; 0 if they must be looked for again.
    std::vector<Reader> readers_;
  };

  /// Throws Error.
  Sender(Directory& directory, std::size_t segments, Counters& counters)
      : directory_(directory), ring_(segments), counters_(counters) {}

  Channel& open(const Gid& group);
  /// Returns whether any group is left.
  bool close(Channel& channel) noexcept;

  SendResult send(Channel& channel, QKey qkey, std::span<const Message> batch) noexcept;
  /// May throw std::bad_alloc.
  SendResult reply(Qpn peer, QKey qkey, std::span<const Message> batch);

 private:
  /// To the endpoint in one row of the directory.
  struct Connection {
    std::uint64_t name = 0;
    std::optional<Fd> socket;
    const std::atomic<std::uint64_t>* sleep_count = nullptr;
    std::uint64_t woken_for = 0;
    Time retry{};  // Without a socket: when to try again.
  };

  /// Returns whether every receiver of the channel was reached.
  bool find_readers(Channel& channel, std::uint64_t epoch);
  Connection& reach(std::size_t row, std::uint64_t name);
  void write(Channel& channel, QKey qkey, std::uint64_t epoch,
             std::span<const Message> batch) noexcept;
  void wake(Connection& connection) noexcept;

  Directory& directory_;
  RingWriter ring_;
  Counters& counters_;
  std::map<Gid, Channel> groups_;
  std::map<std::size_t, Channel> peers_;  // These two are by row.
  std::map<std::size_t, Connection> connections_;
};

}  // namespace verbcast::detail::shm
