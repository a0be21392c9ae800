// What a transfer reads: its manifest, and what has gone wrong with it since.
#pragma once

#include <sys/stat.h>

#include <set>

#include "transfer/errors.hpp"
#include "transfer/folders.hpp"
#include "transfer/wire/messages.hpp"

namespace verbcast::transfer {

class Source {
 public:
  /// What is known of an entry besides the manifest.
  struct Stamp {
    ino_t inode = 0;
    std::chrono::nanoseconds changed{};  ///< Its ctime.
    std::uint64_t sums = 0;              ///< Of the chunks that have been read, added up.
    bool in_doubt = false;               ///< Only a second reading can tell whether it has changed.
  };

  /// As TransferSource.
  Source(const std::string& path, Pulse& pulse);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() = default;

  [[nodiscard]] Offer::Kind kind() const noexcept { return kind_; }
  [[nodiscard]] const Manifest& manifest() const noexcept { return manifest_; }
  /// Of the folder, the lone file or the pipe.
  [[nodiscard]] int fd() const noexcept { return fd_; }
  /// Where a lone file begins in fd().
  [[nodiscard]] std::uint64_t start() const noexcept { return start_; }
  [[nodiscard]] bool is_device() const noexcept { return is_device_; }
  [[nodiscard]] FolderIdentity identity() const noexcept { return identity_; }
  [[nodiscard]] Stamp& stamp(Index index) noexcept { return stamps_[index]; }
  /// Of a folder's entry. It is empty, with errno set, if that fails.
  Descriptor open(Index file);

  /// False, and the entry is withdrawn, if `status` is not what the manifest says.
  bool check(Index index, const struct stat& status);
  /// What is opened from now on is what has the name now.
  void look_afresh();
  /// Does both for every entry, and looks for new ones.
  void check_all(Pulse& pulse);
  /// Nothing more of these will be sent. An `error` of 0 means that the entry has changed.
  void withdraw(Index index, int error, const char* how = "");
  [[nodiscard]] const ChunkSet& withdrawn() const noexcept { return withdrawn_; }
  /// With all but its receivers and its size.
  [[nodiscard]] Finish verdict() const;
  /// For the user; each is given once.
  std::vector<std::string> take_warnings() noexcept { return std::exchange(warnings_, {}); }

 private:
  void add_lone_file(const struct stat& status);
  void scan(Pulse& pulse);
  void scan_folder(Index folder, Pulse& pulse);
  void scan_entry(Index folder, int fd, const std::string& name);
  void add(Entry entry, const struct stat& status, const std::string& name,
           std::string_view target = {});
  [[nodiscard]] bool has_changed_otherwise(Index index, int folder, const struct stat& status,
                                           Pulse& pulse);
  [[nodiscard]] bool has_new_names(Index folder, Pulse& pulse);
  /// `path` is from the root.
  void note_flaw(const std::string& path, int error, const char* how = "");
  [[nodiscard]] std::string path_in(Index folder, const std::string& name) const;
  [[nodiscard]] std::string quoted(const std::string& path) const;

  std::string path_;
  Descriptor file_;  // Empty for standard input.
  int fd_;
  Offer::Kind kind_ = Offer::Kind::pipe;
  bool is_device_ = false;
  std::uint64_t start_ = 0;
  FolderIdentity identity_;
  ino_t successor_ = 0;  // As in Finish.
  Manifest manifest_;
  std::deque<Stamp> stamps_;
  FolderCursor cursor_{manifest_, fd_};
  std::map<std::pair<dev_t, ino_t>, Index> linked_;  // The files with several names.

  std::set<Index> flawed_;
  ChunkSet withdrawn_;
  std::string first_flaw_;
  std::size_t flaws_ = 0;
  bool is_replaced_ = false;  // Another folder has taken its name.
  std::vector<std::string> warnings_;
};

std::chrono::nanoseconds since_epoch(const timespec& time) noexcept;

}  // namespace verbcast::transfer
