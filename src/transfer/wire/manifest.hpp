// The list of all that a transfer copies. It is a tree by construction: an entry has a parent and a
// plain name, never a path, so no manifest can name a place outside its root.
#pragma once

#include <ctime>
#include <deque>
#include <string>
#include <vector>

#include "transfer/wire/piece.hpp"

namespace verbcast::transfer {

inline constexpr std::size_t max_entries = 10'000'000;
inline constexpr std::size_t max_depth = 256;
inline constexpr std::size_t max_name_size = 255;
inline constexpr std::size_t max_target_size = 4095;
inline constexpr std::size_t max_text_bytes = std::size_t{1} << 30;  ///< Of all names and targets.
inline constexpr std::uint64_t max_total_size = std::uint64_t{1} << 62;

/// An entry's place in the manifest. 0 is the root: a folder, or a lone file.
using Index = std::uint32_t;

/// Matches for a folder on every host that mounts it, and very likely for no other. A device's
/// number differs between hosts, and an inode's is often the same on disks that were made alike. So
/// each of these is a hash of the inode's number with a time.
struct FolderIdentity {
  std::uint64_t by_birth = 0;  ///< 0 where that is not known, as on many NFS clients.
  std::uint64_t by_modification = 0;

  [[nodiscard]] bool matches(const FolderIdentity& other) const noexcept {
    return by_birth != 0 && other.by_birth != 0 ? by_birth == other.by_birth
                                                : by_modification == other.by_modification;
  }

  static void fields(auto& wire, auto& self) { wire(self.by_birth, self.by_modification); }
};

struct ByteRange {
  std::uint64_t first = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const noexcept { return end - first; }
};

struct Entry {
  enum class Kind : std::uint8_t {
    file = 1,
    folder = 2,
    symlink = 3,
    hard_link = 4,
    special = 5,  ///< A socket, a named pipe or a device. It is not copied, but nor is it an extra.
  };

  /// Of a file, or of a symbolic link's target. Of a hard link: the Index of its file.
  std::uint64_t size = 0;
  std::uint64_t stored = 0;  ///< The bytes of a file that are not in holes, roughly.
  std::int64_t seconds = 0;  ///< With the next, the time of modification.
  std::uint32_t nanoseconds = 0;
  Index parent = 0;
  std::uint16_t mode = 0;
  Kind kind = Kind::file;

  // The Manifest fills these in.
  std::uint16_t depth = 0;
  std::uint32_t text = 0;
  Index first_child = 0;
  Index children = 0;
  std::uint64_t first_chunk = 0;

  [[nodiscard]] bool is_sparse() const noexcept { return stored < size; }
  [[nodiscard]] timespec time() const noexcept { return {seconds, nanoseconds}; }
  [[nodiscard]] bool has_time(const timespec& other) const noexcept {
    return other.tv_sec == seconds && other.tv_nsec == nanoseconds;
  }
  [[nodiscard]] ChunkRange chunks() const noexcept {
    return {first_chunk, first_chunk + (kind == Kind::file ? chunks_in(size) : 0)};
  }
  /// Requires that they are among chunks().
  [[nodiscard]] ByteRange bytes_of(ChunkRange some) const noexcept {
    return {(some.first - first_chunk) * chunk_size,
            std::min((some.end - first_chunk) * chunk_size, size)};
  }

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.kind, self.parent, self.mode, self.seconds, self.nanoseconds, self.size, self.stored);
  }
};

/// The copy belongs to the receiver's user. A sender can neither hand out that user's rights, nor
/// shut the user out of a folder.
constexpr std::uint16_t mode_of_copy(Entry::Kind kind, unsigned mode) noexcept {
  return static_cast<std::uint16_t>(kind == Entry::Kind::folder ? (mode & 03777) | 0500
                                                                : mode & 0777);
}

/// A folder comes before what is in it. Its children stand together, sorted by their names' bytes.
class Manifest {
 public:
  /// Returns null, or the rule or the limit that the entry would break.
  [[nodiscard]] const char* add(Entry entry, std::string_view name, std::string_view target = {});

  [[nodiscard]] Index size() const noexcept { return static_cast<Index>(entries_.size()); }
  [[nodiscard]] const Entry& operator[](Index index) const noexcept { return entries_[index]; }
  [[nodiscard]] bool is_folder() const noexcept { return entries_[0].kind == Entry::Kind::folder; }
  [[nodiscard]] const char* name(Index index) const noexcept {
    return &text_[entries_[index].text];
  }
  /// Of a symbolic link.
  [[nodiscard]] const char* target(Index index) const noexcept;
  /// From the root, which itself is ".".
  [[nodiscard]] std::string path(Index index) const;
  [[nodiscard]] bool has_child(Index folder, std::string_view name) const noexcept;

  [[nodiscard]] std::uint64_t chunks() const noexcept { return chunks_; }
  [[nodiscard]] std::uint64_t bytes() const noexcept { return bytes_; }
  /// Requires chunk < chunks().
  [[nodiscard]] Index file_at(std::uint64_t chunk) const noexcept;
  [[nodiscard]] std::uint64_t bytes_in(const ChunkSet& some) const noexcept;

  [[nodiscard]] std::size_t encoded_bytes() const noexcept;
  /// Appends entries from `first` on, until `out` has `enough` bytes. Returns the next.
  Index encode(Index first, std::size_t enough, std::vector<std::byte>& out) const;
  /// Adds what encode() wrote. Returns as add() does.
  [[nodiscard]] const char* decode(Bytes bytes);

 private:
  [[nodiscard]] const char* why_misplaced(const Entry& entry, std::string_view name) const noexcept;
  [[nodiscard]] const char* why_malformed(const Entry& entry,
                                          std::string_view target) const noexcept;

  std::deque<Entry> entries_;
  std::string text_;  // Each name ends in a null byte, and so does the target that may follow it.
  std::uint64_t chunks_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace verbcast::transfer
