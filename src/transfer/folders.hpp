// Walking a tree on a disk. Every step opens one name in an open folder and follows no link, so it
// cannot be led out of the tree, and a path may be of any length.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "transfer/pulse.hpp"
#include "transfer/wire/manifest.hpp"

namespace verbcast::transfer {

using detail::Descriptor;

/// For use as the folder of other calls. It is empty, with errno set, if `name` is not a folder.
Descriptor open_subfolder(int parent, const char* name) noexcept;
/// Opens for reading without following a link, or waiting for a named pipe.
Descriptor open_for_reading(int parent, const char* name) noexcept;

/// Sorted, and cut after `most`. Empty, with errno set, if the folder cannot be read.
std::optional<std::vector<std::string>> list_folder(int folder, std::size_t most, Pulse& pulse);
/// Empty, with errno set, if `name` is no symbolic link.
std::optional<std::string> read_link(int folder, const char* name);

FolderIdentity identity_of(int folder) noexcept;

/// Whether a receiver would give a partial file this name. Those are never copied.
bool is_partial_name(std::string_view name) noexcept;
inline constexpr std::string_view partial_prefix = ".verbcast-1-";

/// Opens the folders of a manifest, and keeps the last.
class FolderCursor {
 public:
  /// Is called for a folder that cannot be opened, and returns whether to try again.
  using Maker = std::function<bool(int parent, Index folder)>;

  FolderCursor(const Manifest& manifest, int root, Maker maker = {}) noexcept
      : manifest_(manifest), root_(root), maker_(std::move(maker)) {}

  /// Valid until the next call; or -1, with errno set.
  int open(Index folder);
  /// The next call finds each folder by its name again.
  void reset() noexcept { held_ = 0; }

 private:
  const Manifest& manifest_;
  int root_;
  Maker maker_;
  Index held_ = 0;
  Descriptor folder_;
};

}  // namespace verbcast::transfer
