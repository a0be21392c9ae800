// Broadcasts that are matched by a context, as MPI matches them by communicator, and not by their
// order. So any number of communicators can share one team. No I/O and no clock.
#pragma once

#include <deque>
#include <list>
#include <vector>

#include "stream/sender_protocol.hpp"
#include "team/remote_rank.hpp"

namespace verbcast::detail {

/// A letter goes to every other rank, and each must receive it. One rank's letters of one context
/// arrive in order. As in MPI, a small letter is kept until its receive is posted, so its sender
/// never waits; a large one stays in the window, unless a later one is wanted.
///
/// The caller keeps each Send and Receive in place until it is done, or the team has failed.
class Mailbox {
 public:
  /// Letters below this size are kept, up to so many bytes in all.
  static constexpr std::size_t eager_limit = std::size_t{64} << 10;
  static constexpr std::size_t most_kept = std::size_t{256} << 20;

  struct Send {
    std::uint64_t context = 0;
    Bytes rest{};
    std::uint8_t note = 0;  ///< For the caller's own use.
    double share = 1;       ///< As Collective::share.
    bool begun = false;
    bool done = false;
  };
  struct Receive {
    std::size_t rank = 0;
    std::uint64_t context = 0;
    std::span<std::byte> into{};  ///< It is left as it is if the letter has another size.
    std::uint64_t size = 0;
    std::uint8_t note = 0;
    bool done = false;
  };

  explicit Mailbox(std::size_t ranks) : inboxes_(ranks) {}

  void post(Send& send);
  void post(Receive& receive);

  [[nodiscard]] bool has_sent() const noexcept { return has_sent_; }
  [[nodiscard]] bool can_feed(const SenderProtocol& sender) const noexcept;
  /// Moves letters into the sender's window.
  void feed(SenderProtocol& sender);
  /// After the sender has transmitted: completes the sends that are in its window, unless more of
  /// them can flow at once.
  void complete_sends(SenderProtocol& sender) noexcept;
  /// Takes what it can from a rank's stream. Throws Error if the rank has left or makes no sense.
  void drain(RemoteRank& from);
  [[nodiscard]] bool is_filling_a_receive(std::size_t rank) const noexcept {
    return inboxes_[rank].filling != nullptr;
  }

 private:
  /// Goes ahead of a letter, as a message of its own. docs/wire-formats.md has the layout.
  struct Envelope {
    static constexpr std::size_t wire_size = 17;

    std::uint64_t context = 0;
    std::uint64_t size = 0;
    std::uint8_t note = 0;
  };
  struct Letter {
    Envelope envelope;
    std::vector<std::byte> bytes{};
  };
  struct Inbox {
    std::vector<Receive*> posted;
    std::list<Letter> kept;
    // The letter that is coming goes to a receive, or else into `letter`.
    std::uint64_t remaining = 0;
    Receive* filling = nullptr;
    Letter letter;
  };

  /// False if the letter is to stay in the window.
  bool open(Inbox& inbox, const Envelope& envelope);
  void close(Inbox& inbox);
  static Receive* take_posted(Inbox& inbox, const Envelope& envelope);
  static void deliver(const Letter& letter, Receive& receive) noexcept;

  std::deque<Send*> sends_;
  std::vector<Send*> fed_;
  std::vector<Inbox> inboxes_;
  std::size_t kept_bytes_ = 0;
  bool has_sent_ = false;
};

}  // namespace verbcast::detail
