// What the clients on one port of a host know together. The SA counts ports and not processes, so
// the counting is done here.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "sa/mad.hpp"

namespace verbcast::detail::sa {

/// No call waits for another client. Any may throw Error.
class Ledger {
 public:
  /// What is kept on disk of a group, and so outlives the clients.
  struct Note {
    States owned = 0;  ///< The bits that a client set, as opposed to the kernel or anyone else.
    std::uint64_t epoch = 0;  ///< Changes when the port is found to have dropped out of the group.
    friend bool operator==(const Note&, const Note&) = default;
  };

  Ledger() = default;
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  virtual ~Ledger() = default;

  /// One client at a time may deal with the SA about a group. A turn ends with its client.
  virtual bool try_begin_turn(const Gid& mgid) = 0;
  virtual void end_turn(const Gid& mgid) noexcept = 0;

  /// Which states this client needs. The need ends with the client.
  virtual void set_needs(const Gid& mgid, States before, States now) = 0;
  virtual States others_needs(const Gid& mgid) = 0;

  /// Only during a turn. Writing an empty note removes it.
  virtual Note read(const Gid& mgid) = 0;
  virtual void write(const Gid& mgid, const Note& note) = 0;
  /// The groups that have a note.
  virtual std::vector<Gid> groups() = 0;
};

/// The port's folder in /run/verbcast, or in $VERBCAST_RUNTIME_DIR. Throws Error.
std::unique_ptr<Ledger> open_ledger(const Gid& port);

}  // namespace verbcast::detail::sa
