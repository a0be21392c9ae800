#include "transfer/send/source.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "transfer/file_access.hpp"

namespace verbcast::transfer {
namespace {

Entry entry_of(Entry::Kind kind, Index parent, const struct stat& status) noexcept {
  constexpr std::uint64_t block = 512;
  const auto size = static_cast<std::uint64_t>(kind == Entry::Kind::file ? status.st_size : 0);
  return {.size = size,
          // A file system may keep a small file in its inode.
          .stored = size <= page_size ? size : static_cast<std::uint64_t>(status.st_blocks) * block,
          .seconds = status.st_mtim.tv_sec,
          .nanoseconds = static_cast<std::uint32_t>(status.st_mtim.tv_nsec),
          .parent = parent,
          .mode = static_cast<std::uint16_t>(status.st_mode),
          .kind = kind};
}

}  // namespace

std::chrono::nanoseconds since_epoch(const timespec& time) noexcept {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Non-blocking, so that a named pipe with no writer yet does not hold us in open().
Source::Source(const std::string& path, Pulse& pulse)
    : path_(path),
      file_(path == "-" ? -1 : ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
      fd_(path == "-" ? STDIN_FILENO : file_.get()) {
  struct stat status{};
  if (fd_ < 0 || fstat(fd_, &status) < 0) {
    const int error = errno;
    throw Error(error == EACCES ? Status::permission_denied : Status::system,
                fmt::format("cannot read {}: {}", quoted("."), detail::errno_text(error)));
  }
  if (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) add_lone_file(status);
  if (!S_ISDIR(status.st_mode)) return;
  kind_ = Offer::Kind::folder;
  identity_ = identity_of(fd_);
  add(entry_of(Entry::Kind::folder, 0, status), status, "");
  scan(pulse);
}

void Source::add_lone_file(const struct stat& status) {
  is_device_ = S_ISBLK(status.st_mode);
  // The files of /proc and /sys have no blocks and no disk, and their sizes are made up. A file
  // in memory may have no disk either.
  if (struct statvfs disk{};
      !is_device_ && status.st_blocks == 0 && (fstatvfs(fd_, &disk) < 0 || disk.f_blocks == 0))
    return;
  kind_ = Offer::Kind::file;
  Entry entry = entry_of(Entry::Kind::file, 0, status);
  start_ = static_cast<std::uint64_t>(lseek(fd_, 0, SEEK_CUR));
  if (is_device_) {
    entry.size = entry.stored = room_on_device(fd_);
  } else {
    start_ = std::min(start_, entry.size);
    entry.size -= start_;
  }
  add(entry, status, "");
}

// Depth first, so that a folder's files are near those of its subfolders in the manifest.
void Source::scan(Pulse& pulse) {
  for (std::vector<Index> folders{0}; !folders.empty();) {
    const Index folder = folders.back();
    folders.pop_back();
    const Index first = manifest_.size();
    scan_folder(folder, pulse);
    for (Index each = manifest_.size(); each-- > first;) {
      if (manifest_[each].kind == Entry::Kind::folder) folders.push_back(each);
    }
  }
  linked_.clear();
}

void Source::scan_folder(Index folder, Pulse& pulse) {
  const int fd = cursor_.open(folder);
  const auto names = fd < 0 ? std::nullopt : list_folder(fd, max_entries + 1, pulse);
  if (!names) return withdraw(folder, errno);
  for (const std::string& name : *names) {
    pulse();
    if (!is_partial_name(name)) scan_entry(folder, fd, name);
  }
}

void Source::scan_entry(Index folder, int fd, const std::string& name) {
  struct stat status{};
  const bool exists = fstatat(fd, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  const auto target = S_ISLNK(status.st_mode) ? read_link(fd, name.c_str()) : std::nullopt;
  if (!exists || (S_ISLNK(status.st_mode) && !target)) {
    if (const int error = errno; error != ENOENT) note_flaw(path_in(folder, name), error);
  } else if (target) {
    add(entry_of(Entry::Kind::symlink, folder, status), status, name, *target);
  } else if (S_ISDIR(status.st_mode)) {
    add(entry_of(Entry::Kind::folder, folder, status), status, name);
  } else if (S_ISREG(status.st_mode)) {
    Entry entry = entry_of(Entry::Kind::file, folder, status);
    if (status.st_nlink > 1) {
      const auto [first, is_new] =
          linked_.try_emplace({status.st_dev, status.st_ino}, manifest_.size());
      if (!is_new)
        entry = {.size = first->second, .parent = folder, .kind = Entry::Kind::hard_link};
    }
    add(entry, status, name);
  } else {
    warnings_.push_back(fmt::format("{} is left out: it is a socket, a named pipe or a device",
                                    quoted(path_in(folder, name))));
    add(entry_of(Entry::Kind::special, folder, status), status, name);
  }
}

void Source::add(Entry entry, const struct stat& status, const std::string& name,
                 std::string_view target) {
  if (const char* const reason = manifest_.add(entry, name, target)) {
    throw detail::make_error(Status::too_large, "cannot send {}: {}; the limit came at {}",
                             quoted("."), reason, detail::quoted(name));
  }
  // A change within the same tick of the clock would leave no trace. FileReader sees to files.
  const bool is_young =
      entry.kind != Entry::Kind::file && std::time(nullptr) - status.st_ctim.tv_sec <= 2;
  stamps_.push_back({status.st_ino, since_epoch(status.st_ctim), 0, is_young});
}

Descriptor Source::open(Index file) {
  const int folder = cursor_.open(manifest_[file].parent);
  return folder < 0 ? Descriptor() : open_for_reading(folder, manifest_.name(file));
}

bool Source::check(Index index, const struct stat& status) {
  const Entry& entry = manifest_[index];
  Stamp& stamp = stamps_[index];
  const bool is_file = entry.kind == Entry::Kind::file;
  if (is_file && !is_device_ && static_cast<std::uint64_t>(status.st_size) != start_ + entry.size) {
    withdraw(index, 0, " its size");
  } else if (status.st_ino != stamp.inode || (is_file && !entry.has_time(status.st_mtim))) {
    withdraw(index, 0);
  }
  // A writer may have put the old time back. But a new name or mode looks the same, and is
  // harmless.
  stamp.in_doubt = stamp.in_doubt || since_epoch(status.st_ctim) != stamp.changed;
  return !flawed_.contains(index);
}

void Source::check_all(Pulse& pulse) {
  look_afresh();
  std::vector<Index> retimed;
  for (Index index = 0; index < manifest_.size(); ++index) {
    pulse();
    const Entry& entry = manifest_[index];
    if (flawed_.contains(index) || entry.kind == Entry::Kind::special) continue;
    struct stat status{};
    const int folder = cursor_.open(entry.parent);
    if (folder < 0 ||
        fstatat(folder, manifest_.name(index), &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0) {
      withdraw(index, errno);
    } else if (check(index, status) && stamps_[index].in_doubt && manifest_.is_folder() &&
               has_changed_otherwise(index, folder, status, pulse)) {
      withdraw(index, 0);
    } else if (entry.kind == Entry::Kind::folder && !entry.has_time(status.st_mtim)) {
      retimed.push_back(index);
    }
  }
  // A file that has come and gone is no flaw. Beside a real one, the new time must not be undone.
  if (flaws_ > 0) flawed_.insert(retimed.begin(), retimed.end());
}

// A new entry may well get the inode of the one that it replaces.
bool Source::has_changed_otherwise(Index index, int folder, const struct stat& status,
                                   Pulse& pulse) {
  const Entry& entry = manifest_[index];
  const bool has_mode = mode_of_copy(entry.kind, status.st_mode) == entry.mode;
  switch (entry.kind) {
    case Entry::Kind::file: return !S_ISREG(status.st_mode) || !has_mode;
    case Entry::Kind::folder: return !has_mode || has_new_names(index, pulse);
    case Entry::Kind::symlink:
      return !entry.has_time(status.st_mtim) ||
             read_link(folder, manifest_.name(index)) != manifest_.target(index);
    case Entry::Kind::hard_link:
    case Entry::Kind::special: break;
  }
  return false;
}

void Source::look_afresh() {
  cursor_.reset();
  struct stat named{};
  if (!file_ || kind_ == Offer::Kind::pipe) return;
  if (stat(path_.c_str(), &named) == 0 && named.st_ino == stamps_[0].inode) return;
  if (kind_ == Offer::Kind::file) {
    successor_ = named.st_ino;
    return;
  }
  withdraw(0, 0);
  withdrawn_.insert({0, manifest_.chunks()});
  is_replaced_ = true;
}

bool Source::has_new_names(Index folder, Pulse& pulse) {
  const auto names = list_folder(cursor_.open(folder), max_entries + 1, pulse);
  return !names || std::ranges::any_of(*names, [&](const std::string& name) {
    return !manifest_.has_child(folder, name) && !is_partial_name(name);
  });
}

void Source::withdraw(Index index, int error, const char* how) {
  if (!flawed_.insert(index).second) return;
  const bool is_gone = error == ENOENT || error == ENOTDIR || error == ELOOP;
  if (kind_ == Offer::Kind::pipe) return note_flaw(".", error);
  withdrawn_.insert(manifest_[index].chunks());
  note_flaw(manifest_.path(index), is_gone ? 0 : error, how);
}

void Source::note_flaw(const std::string& path, int error, const char* how) {
  const auto words = [&](const std::string& subject) {
    return error == 0 ? fmt::format("{} changed{} while it was being sent", subject, how)
                      : fmt::format("cannot read {}: {}", subject, detail::errno_text(error));
  };
  const bool is_root = path == ".";
  warnings_.push_back(words(is_root && error == 0 ? "the source" : quoted(path)));
  if (flaws_++ == 0) first_flaw_ = words(is_root ? "the source" : detail::quoted(path));
}

Finish Source::verdict() const {
  Finish finish{.flaw = first_flaw_,
                .all_flawed = is_replaced_ || flawed_.size() > Finish::max_items,
                .successor = successor_};
  if (flaws_ > 1) finish.flaw += fmt::format(", and {} more", flaws_ - 1);
  finish.flaw.resize(std::min(finish.flaw.size(), Finish::max_items));
  if (!finish.all_flawed) finish.flawed.assign(flawed_.begin(), flawed_.end());
  return finish;
}

std::string Source::path_in(Index folder, const std::string& name) const {
  return folder == 0 ? name : manifest_.path(folder) + '/' + name;
}

std::string Source::quoted(const std::string& path) const {
  if (path == ".") return path_ == "-" ? "the input" : "'" + path_ + "'";
  return fmt::format("'{}{}{}'", path_, path_.ends_with('/') ? "" : "/", path);
}

}  // namespace verbcast::transfer
