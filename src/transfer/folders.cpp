#include "transfer/folders.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <memory>

namespace verbcast::transfer {

Descriptor open_subfolder(int parent, const char* name) noexcept {
  return Descriptor(openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

Descriptor open_for_reading(int parent, const char* name) noexcept {
  return Descriptor(
      openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

std::optional<std::vector<std::string>> list_folder(int folder, std::size_t most, Pulse& pulse) {
  Descriptor readable = open_for_reading(folder, ".");
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(readable ? fdopendir(readable.get()) : nullptr,
                                                   closedir);
  if (!stream) return std::nullopt;
  readable.release();
  std::vector<std::string> names;
  while (names.size() < most) {
    pulse();
    errno = 0;
    const dirent* const entry = readdir(stream.get());  // NOLINT(concurrency-mt-unsafe)
    if (entry == nullptr && errno != 0) return std::nullopt;
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::optional<std::string> read_link(int folder, const char* name) {
  std::array<char, max_target_size + 1> target{};
  const ssize_t size = readlinkat(folder, name, target.data(), target.size());
  if (size < 0) return std::nullopt;
  return std::string(target.data(), static_cast<std::size_t>(size));
}

FolderIdentity identity_of(int folder) noexcept {
  struct statx status{};
  statx(folder, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME | STATX_MTIME, &status);
  const auto with = [&](const statx_timestamp& time) {
    const std::array<std::uint64_t, 2> fields{static_cast<std::uint64_t>(time.tv_sec),
                                              time.tv_nsec};
    return hash_of(as_text(detail::encode(fields)), status.stx_ino);
  };
  return {(status.stx_mask & STATX_BTIME) != 0 ? with(status.stx_btime) : 0,
          with(status.stx_mtime)};
}

bool is_partial_name(std::string_view name) noexcept {
  constexpr std::size_t digits_and_dash = 8 + 1 + 16;
  return name.size() == partial_prefix.size() + digits_and_dash &&
         name.starts_with(partial_prefix) &&
         name.find_first_not_of("-0123456789abcdef", partial_prefix.size()) ==
             std::string_view::npos;
}

int FolderCursor::open(Index folder) {
  if (folder == 0) return root_;
  if (folder == held_) return folder_.get();
  std::vector<Index> way;
  for (; folder != 0 && folder != held_; folder = manifest_[folder].parent) way.push_back(folder);
  for (int at = folder == 0 ? root_ : folder_.get(); !way.empty(); way.pop_back()) {
    Descriptor next = open_subfolder(at, manifest_.name(way.back()));
    if (!next && maker_ && maker_(at, way.back()))
      next = open_subfolder(at, manifest_.name(way.back()));
    if (!next) return -1;
    held_ = way.back();
    folder_ = std::move(next);
    at = folder_.get();
  }
  return folder_.get();
}

}  // namespace verbcast::transfer
