// Copies a file, a folder or a pipe to many hosts in the time of one copy.
//
// A transfer is rounds on one stream. The sender offers a manifest, each receiver answers with the
// chunks that it lacks, and their union goes out once. That repeats until nobody lacks anything.
//
// run() blocks, and does all reading and writing. Callbacks come on its thread, and may call the
// object's other methods. A program should ignore SIGPIPE and SIGXFSZ, so that the other end hears
// of those errors. A sender may get a SIGURG, if one of its files is opened for writing.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <verbcast/export.h>
#include <verbcast/stream.hpp>

namespace verbcast {

namespace transfer {
class Source;
class Sender;
class Receiver;
}  // namespace transfer

/// Is called about every 25 ms while a call works or waits. False stops that call.
using KeepGoing = std::function<bool()>;

/// Later versions may add kinds. Escape every text before you show it.
struct TransferEvent {
  enum class Kind : std::uint8_t {
    joined = 1,     ///< A receiver has come; or at a receiver, a sender has taken it.
    went = 2,       ///< It went again before the start, for `text`. Another may take its place.
    started = 3,    ///< The first round begins.
    confirmed = 4,  ///< At the sender: a receiver has everything, on its disk.
    failed = 5,     ///< At the sender: a receiver will not have everything, for `text`.
    deferred = 6,   ///< A slow or late receiver waits for a later round, for `text`.
    relayed = 7,    ///< Multicast does not reach a receiver, for `text`, and so others relay.
    reached = 8,    ///< Multicast reaches it again.
    warning = 9,    ///< See `text`. It names a source that has changed, for example.
    // In a dry run, at a receiver: the path `text`, which is relative to the destination, would be
    creates = 10,
    updates = 11,
    deletes = 12,
  };

  Kind kind = Kind::warning;
  std::string name{};  ///< At the sender: the receiver's.
  Peer address{};      ///< Likewise.
  std::string text{};
};

/// What a transfer changes at one receiver, or in a dry run would change.
struct TransferChanges {
  std::uint64_t created = 0;  ///< Files, links and folders.
  std::uint64_t updated = 0;
  std::uint64_t deleted = 0;
  std::uint64_t bytes = 0;  ///< Of the data that it took from the network.
};

/// A receiver, as the sender sees it.
struct TransferMember {
  enum class State : std::uint8_t { present = 0, confirmed = 1, failed = 2 };

  /// Whether one with this name and address may be the same receiver, started again.
  [[nodiscard]] bool is_namesake_of(std::string_view other, const Peer& peer) const noexcept {
    return name == other && address.gid == peer.gid;
  }

  std::string name{};
  Peer address{};
  State state = State::present;
  std::string reason{};             ///< Why it failed.
  bool relayed = false;             ///< At any time.
  TransferChanges changes{};        ///< Once it has confirmed.
  std::chrono::nanoseconds took{};  ///< From the start until it confirmed or failed.
};

struct TransferProgress {
  std::uint32_t round = 0;  ///< 0 before the start.
  /// In bytes. A sender counts what has to travel, and has arrived at every receiver. A receiver
  /// counts all of the source, and what of that it has.
  std::uint64_t done = 0;
  std::optional<std::uint64_t> total{};  ///< Empty for a pipe.
};

/// What a FileSender reads: a file, a block device, a pipe, or a folder with all that is in it.
class VERBCAST_API TransferSource {
 public:
  /// "-" is standard input. A folder is listed now, and a file in it is read when it is wanted.
  /// Throws Error if `path` cannot be read or is past a limit, and with `closed` at a stop.
  explicit TransferSource(const std::string& path, const KeepGoing& keep_going = {});
  TransferSource(TransferSource&& other) noexcept;
  TransferSource& operator=(TransferSource&& other) noexcept;
  ~TransferSource();

  [[nodiscard]] bool is_folder() const noexcept;
  /// Files, links and folders.
  [[nodiscard]] std::uint64_t entries() const noexcept;
  /// Of all its files, in bytes. Empty for a pipe.
  [[nodiscard]] std::optional<std::uint64_t> size() const noexcept;

 private:
  friend class FileSender;
  std::unique_ptr<transfer::Source> source_;
};

struct FileSenderOptions {
  /// Of these, the endpoint, the key, the deadline and the rate count.
  SenderOptions stream{};
  /// The transfer starts once so many are there. Any more are refused.
  std::size_t receivers = 1;
  /// After `wait`, it starts with so many, and the others may still catch up. 0: all.
  std::size_t min_receivers = 0;
  std::chrono::milliseconds wait{};
  std::string label{};    ///< Up to 128 bytes.
  bool checksum = false;  ///< Receivers compare content, even where size and time agree.
  std::function<void(const TransferEvent&)> on_event{};
  KeepGoing keep_going{};
};

class VERBCAST_API FileSender {
 public:
  /// Starts the join, and returns at once. Throws Error.
  FileSender(TransferSource source, const Group& group, FileSenderOptions options);
  FileSender(FileSender&& other) noexcept;
  FileSender& operator=(FileSender&& other) noexcept;
  ~FileSender();

  /// For its join, its counters and its diagnosis.
  [[nodiscard]] StreamSender& stream() noexcept;

  /// True once every receiver that came has confirmed or failed; false after a stop. Throws Error
  /// if the group is lost.
  bool run();

  /// For a launcher that knows more than the network shows. The first says how many receivers
  /// have come or still may: that many have a place, and run() does not return before they came.
  /// The second fails the receiver with that name, if it is present.
  void expect(std::size_t receivers);
  void give_up(std::string_view name, std::string_view reason);

  [[nodiscard]] TransferProgress progress() const;
  /// In the order in which they came, without those that went before the start.
  [[nodiscard]] std::vector<TransferMember> members() const;

 private:
  std::unique_ptr<transfer::Sender> sender_;
};

struct FileReceiverOptions {
  /// Of these, the endpoint, the key, the name and the deadline count.
  ReceiverOptions stream{};
  std::string label{};        ///< If not empty, only the transfer with this label is taken.
  bool delete_extra = false;  ///< Removes from a folder what the source lacks.
  bool dry_run = false;       ///< Changes nothing, and tells in events what would change.
  /// A lone file gets the source's mode and time, and is skipped if its size and time agree, as a
  /// file in a folder always is. Otherwise it is written like any new output of a program. This
  /// also makes the folders above `path` that are missing.
  bool mirror = false;
  std::function<void(const TransferEvent&)> on_event{};
  KeepGoing keep_going{};
};

class VERBCAST_API FileReceiver {
 public:
  /// `path` becomes the file or the folder; "-" is standard output. Starts the join, and returns at
  /// once. Throws Error, also if it is plain already that `path` cannot be written.
  FileReceiver(const std::string& path, const Group& group, FileReceiverOptions options);
  FileReceiver(FileReceiver&& other) noexcept;
  FileReceiver& operator=(FileReceiver&& other) noexcept;
  ~FileReceiver();

  [[nodiscard]] StreamReceiver& stream() noexcept;
  /// Whether `path` leads there, so that the program must print nothing to it.
  [[nodiscard]] bool writes_standard_output() const noexcept;

  /// True once everything is on the disk. Throws Error if it cannot be, and tells the sender why.
  /// False after a stop, or Error with queue_full if that came while nothing read the output; call
  /// leave() then. What has come of a large file is kept for the next run.
  bool run();
  /// Tells the sender, if there is one, and waits up to half a second for it to hear that.
  void leave(std::string_view reason);

  [[nodiscard]] TransferProgress progress() const;
  [[nodiscard]] TransferChanges changes() const;

 private:
  std::unique_ptr<transfer::Receiver> receiver_;
};

}  // namespace verbcast
