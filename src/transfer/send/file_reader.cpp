#include "transfer/send/file_reader.hpp"

#include <fcntl.h>

#include <csignal>

#include "transfer/chunk_io.hpp"
#include "transfer/file_access.hpp"

namespace verbcast::transfer {
namespace {

// The kernel grants a read lease only while nobody has the file open for writing, or mapped so.
bool has_writer(int fd) noexcept {
  fcntl(fd, F_SETSIG, SIGURG);  // For a writer that comes meanwhile; SIGIO would end the process.
  if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0) return errno == EAGAIN;
  fcntl(fd, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace

bool FileReader::open(Index file) {
  index_ = file;
  if (source_.manifest().is_folder()) {
    file_ = source_.open(file);
    if (!file_) {
      source_.withdraw(file, errno);
      return false;
    }
  }
  fd_ = file_ ? file_.get() : source_.fd();
  look_for_writers();
  return true;
}

// Stores to a mapping leave no trace, nor does a file system's work on its device. Nor does a write
// in the same tick of the file's clock as the last one.
void FileReader::look_for_writers() {
  using namespace std::chrono_literals;
  // Reading so little again costs less than the lease does.
  constexpr std::uint64_t small = 4 * page_size;
  Source::Stamp& stamp = source_.stamp(index_);
  const auto age = std::chrono::system_clock::now().time_since_epoch() - stamp.changed;
  const bool is_young = std::chrono::abs(age) < (stamp.changed % 1s == 0s ? 2000ms : 10ms);
  stamp.in_doubt = stamp.in_doubt || source_.manifest()[index_].size <= small ||
                   (source_.is_device() ? device_is_in_use(fd_) : is_young || has_writer(fd_));
}

std::optional<Piece> FileReader::read_unchecked(ChunkRange chunks, std::span<std::byte> room) {
  auto piece = read_piece(fd_, source_.manifest()[index_], chunks, room, seed_, source_.start());
  if (!piece) source_.withdraw(index_, errno, " its size");
  return piece;
}

std::optional<Piece> FileReader::read(ChunkRange chunks, std::span<std::byte> room) {
  const auto piece = read_unchecked(chunks, room.empty() ? scratch_ : room);
  if (!piece) return std::nullopt;
  struct stat status{};
  if (fstat(fd_, &status) < 0) source_.withdraw(index_, errno);
  if (!source_.check(index_, status)) return std::nullopt;
  if (!read_.overlaps(piece->chunks())) source_.stamp(index_).sums += piece->sum[0];
  read_.insert(piece->chunks());
  return piece;
}

bool FileReader::vouch() {
  look_for_writers();
  const Source::Stamp& stamp = source_.stamp(index_);
  if (!stamp.in_doubt) return true;
  std::uint64_t sums = 0;
  ChunkRange rest = source_.manifest()[index_].chunks();
  while (const auto run = read_.first_in(rest)) {
    pulse_();
    const auto piece = read_unchecked(*run, second_scratch_);
    if (!piece) return false;
    sums += piece->sum[0];
    rest.first = piece->chunks().end;
  }
  if (sums != stamp.sums) source_.withdraw(index_, 0);
  return sums == stamp.sums;
}

}  // namespace verbcast::transfer
