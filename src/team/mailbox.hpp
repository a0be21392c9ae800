// Broadcasts that are matched by a context, as MPI matches them by communicator, and not by their
// order. So any number of communicators can share one team.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <vector>

#include "team/transport.hpp"

namespace verbcast::detail {

/// A letter goes to every other rank, and each must receive it; or upward, to the rank's parent.
/// The letters of one origin and context arrive in order. As in MPI, a small letter is kept until
/// its receive is posted, so its sender never waits; a large one stays in the window, unless a
/// later one is wanted.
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
    LinkShare share{};      ///< As Collective::Step::share.
    bool upward = false;
    bool begun = false;
    bool done = false;
  };
  struct Receive {
    Origin origin{};
    std::uint64_t context = 0;
    std::span<std::byte> into{};  ///< It is left as it is if the letter has another size.
    std::uint64_t size = 0;
    std::uint8_t note = 0;
    bool done = false;
  };

  explicit Mailbox(TeamTransport& transport) : transport_(transport) {}

  void post(Send& send);
  void post(Receive& receive);

  /// Sends and takes what it can. Throws Error if a rank that is needed has left, or makes no
  /// sense.
  void advance(Time now);
  /// Whether advance() could put more in the send window.
  [[nodiscard]] bool can_append() const noexcept;
  /// Whether a receive or a send is not done.
  [[nodiscard]] bool is_waiting() const noexcept { return posted_ > finished_; }
  /// Counts those that are done.
  [[nodiscard]] std::uint64_t finished() const noexcept { return finished_; }

  [[nodiscard]] bool has_sent() const noexcept { return has_sent_; }
  /// For how long data of this rank has been on its way, while no rank held it up by being late.
  [[nodiscard]] Duration sending_time() const noexcept { return sending_time_; }

 private:
  /// Goes ahead of a letter, as a message of its own.
  struct Envelope {
    std::uint64_t context = 0;
    std::uint64_t size = 0;
    std::uint8_t note = 0;

    static constexpr void fields(auto& wire, auto& self) {
      wire(self.context, self.size, self.note);
    }
  };
  struct Letter {
    Envelope envelope;
    std::vector<std::byte> bytes{};
  };
  struct Inbox {
    std::vector<Receive*> posted;
    std::list<Letter> kept;  // MPI's unexpected messages.
    // The letter that is coming goes to a receive, or else into `letter`.
    std::uint64_t remaining = 0;
    Receive* filling = nullptr;
    Letter letter;
  };

  [[nodiscard]] bool can_append(bool upward) const noexcept;
  void append_sends(bool upward);
  /// Takes what it can from a rank's stream.
  void drain(RankStream& from, Inbox& inbox);
  /// Tells the transport whether it awaits anything, and forgets it if it is empty.
  void review(Origin origin, const Inbox& inbox);
  /// False if the letter is to stay in the window.
  bool open(Inbox& inbox, const Envelope& envelope);
  static void add_chunk(Inbox& inbox, Bytes chunk);
  void close(Inbox& inbox);
  static Receive* take_posted(Inbox& inbox, const Envelope& envelope);
  void deliver(const Letter& letter, Receive& receive) noexcept;

  TeamTransport& transport_;
  std::array<std::deque<Send*>, 2> sends_;  // By Send::upward.
  std::vector<Send*> appended_;  // They are in the window, and done once that stops flowing.
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::map<Origin, Inbox> inboxes_{&pool_};
  std::uint64_t posted_ = 0;
  std::uint64_t finished_ = 0;
  std::size_t kept_bytes_ = 0;
  bool has_sent_ = false;
  Time sending_since_ = never;
  Duration sending_time_{};
};

}  // namespace verbcast::detail
