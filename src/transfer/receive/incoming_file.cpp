#include "transfer/receive/incoming_file.hpp"

#include <fcntl.h>

#include "transfer/chunk_io.hpp"
#include "transfer/file_access.hpp"

namespace verbcast::transfer {
namespace {

// Not by the ctime, which changes when another host that shares the folder replaces the file.
bool is_same_version(const struct stat& a, const struct stat& b) noexcept {
  return a.st_ino == b.st_ino && a.st_size == b.st_size && a.st_mtim.tv_sec == b.st_mtim.tv_sec &&
         a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

void IncomingFile::open(int folder, bool has_candidates) {
  folder_ = folder;
  struct stat status{};
  if (has_partial_) {
    partial_ = Descriptor(
        openat(folder, tree_.partial_name(index_).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
    require(static_cast<bool>(partial_));
  } else if (has_candidates && !context_.options.dry_run) {
    partial_ = open_partial(tree_, folder, index_);
    has_partial_ = partial_ && fstat(partial_.get(), &status) == 0;
    resumed_size_ = static_cast<std::uint64_t>(status.st_size);
  }
  if (!has_candidates && !draws_on_old()) return;
  old_ = open_for_reading(folder, tree_.name(index_));
  if (!old_ || fstat(old_.get(), &status) < 0 || !S_ISREG(status.st_mode)) {
    old_ = {};
  } else if (!old_status_ || !draws_on_old()) {
    old_status_ = status;
  }
}

void IncomingFile::close() noexcept {
  partial_ = {};
  old_ = {};
}

// An output that is to replace another stays private until it has that one's access. For a new one,
// the kernel applies the umask or the folder's default ACL.
int IncomingFile::partial() {
  if (partial_) return partial_.get();
  const bool inherits = index_ == 0 && !context_.options.mirror &&
                        faccessat(folder_, tree_.name(0), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
  const mode_t mode = (inherits ? 0U : entry_.mode) | S_IRUSR | S_IWUSR;
  const std::string name = tree_.partial_name(index_);
  const auto create = [&] {
    return openat(folder_, name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  };
  int fd = tree_.change_in(folder_, create);
  if (fd < 0 && errno == EEXIST &&
      tree_.change_in(folder_, [&] { return unlinkat(folder_, name.c_str(), 0); }) == 0)
    fd = create();
  partial_ = Descriptor(fd);
  require(fd >= 0);
  has_partial_ = true;
  return fd;
}

bool IncomingFile::holds(int fd, const Piece& piece, ChunkRange chunks) {
  while (chunks.size() > 0) {
    context_.pulse();
    const auto found = read_piece(fd, entry_, chunks, scratch_, context_.offer.seed);
    if (!found || (found->kind == Piece::Kind::holes) != (piece.kind == Piece::Kind::holes))
      return false;
    if (found->kind != Piece::Kind::holes)
      return found->sum == piece.sum && found->extent == piece.extent;
    chunks.first = found->chunks().end;
  }
  return true;
}

bool IncomingFile::finds(const Piece& piece, ChunkRange chunks) {
  // To write what has come anyway is quicker than to read, compare and copy.
  if (has_partial_ && piece.kind != Piece::Kind::sum) return false;
  if (partial_ && entry_.bytes_of(chunks).first < resumed_size_ &&
      holds(partial_.get(), piece, chunks))
    return true;
  if (!old_ || !holds(old_.get(), piece, chunks)) return false;
  in_old_.insert(chunks);
  return true;
}

void IncomingFile::write(const Piece& piece, ChunkRange chunks) {
  const int fd = partial();
  const ByteRange place = entry_.bytes_of(chunks);
  if (piece.bytes.size() < place.size()) clear(place);
  if (piece.kind != Piece::Kind::data) return;
  Bytes rest = piece.bytes;
  for_each_run(piece.extent, place.size(), [&](std::size_t offset, std::size_t size) {
    require(write_at(fd, rest.first(size), place.first + offset));
    rest = rest.subspan(size);
  });
  // So that the disk works during the transfer, and the sync has little left to wait for.
  constexpr std::uint64_t worth_flushing = std::uint64_t{4} << 20;
  unflushed_ += piece.bytes.size();
  if (unflushed_ < worth_flushing) return;
  sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
  unflushed_ = 0;
}

void IncomingFile::clear(ByteRange range) {
  static constexpr std::array<std::byte, page_size> zeros{};
  range.end = std::min(range.end, resumed_size_);
  while (const auto data = first_data_in(partial_.get(), range)) {
    range.first = data->end;
    for (std::uint64_t at = data->first; at < data->end; at += page_size) {
      context_.pulse();
      const std::size_t size = std::min<std::uint64_t>(page_size, data->end - at);
      require(write_at(partial_.get(), Bytes(zeros).first(size), at));
    }
  }
}

std::optional<struct stat> IncomingFile::unchanged() const noexcept {
  const bool is_whole = in_old_.size() == entry_.chunks().size() && old_status_ &&
                        static_cast<std::uint64_t>(old_status_->st_size) == entry_.size;
  return is_whole ? old_status_ : std::nullopt;
}

ChunkSet IncomingFile::copy_from_old() {
  const auto is_as_compared = [this] {
    struct stat now{};
    return old_status_ && old_ && fstat(old_.get(), &now) == 0 &&
           is_same_version(*old_status_, now);
  };
  bool copied = is_as_compared();
  in_old_.for_each([&](ChunkRange run) { copied = copied && copy_run(run); });
  ChunkSet drawn = std::exchange(in_old_, {});
  if (copied && is_as_compared()) return {};
  if (has_partial_) resumed_size_ = entry_.size;
  return drawn;
}

// The kernel shares the blocks, on a file system that can.
bool IncomingFile::copy_run(ChunkRange chunks) {
  constexpr std::uint64_t step = std::uint64_t{8} << 20;
  while (entry_.is_sparse() && chunks.size() > 0) {
    context_.pulse();
    const auto piece = read_piece(old_.get(), entry_, chunks, scratch_, 0);
    if (!piece) return false;
    write(*piece, piece->chunks());
    chunks.first = piece->chunks().end;
  }
  if (chunks.size() == 0) return true;
  for (ByteRange rest = entry_.bytes_of(chunks); rest.size() > 0;) {
    context_.pulse();
    auto from = static_cast<off64_t>(rest.first);
    auto to = from;
    const ssize_t copied =
        copy_file_range(old_.get(), &from, partial(), &to, std::min(rest.size(), step), 0);
    require(copied >= 0 || errno == EINTR);
    if (copied == 0) return false;
    rest.first = static_cast<std::uint64_t>(from);
  }
  return true;
}

Descriptor IncomingFile::complete() {
  const int fd = partial();
  if (resumed_size_ > 0 || entry_.is_sparse())
    require(ftruncate(fd, static_cast<off_t>(entry_.size)) == 0);
  if (index_ == 0 && !context_.options.mirror) {
    set_access_of_new_output(fd);
  } else {
    const std::array times{timespec{0, UTIME_OMIT}, entry_.time()};
    // The mode is mostly right already, and to look costs a tenth of setting it.
    struct stat status{};
    require(fstat(fd, &status) == 0 &&
            ((status.st_mode & ALLPERMS) == entry_.mode || fchmod(fd, entry_.mode) == 0) &&
            futimens(fd, times.data()) == 0);
  }
  return std::move(partial_);
}

void IncomingFile::set_access_of_new_output(int fd) {
  struct stat status{};
  if (stat(tree_.path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
    for (const std::string& lost : inherit_access(fd, tree_.path(), status)) {
      context_.raise(TransferEvent::Kind::warning,
                     fmt::format("'{}' cannot keep its {}", tree_.name(0), lost));
    }
  } else if (fstat(fd, &status) == 0 && (status.st_mode & ACCESSPERMS & ~entry_.mode) != 0) {
    fchmod(fd, status.st_mode & entry_.mode);  // A file system may have no modes.
  }
}

void IncomingFile::require(bool succeeded) const {
  if (!succeeded) tree_.fail(index_, errno);
}

}  // namespace verbcast::transfer
