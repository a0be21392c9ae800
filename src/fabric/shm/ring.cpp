#include "fabric/shm/ring.hpp"

#include <sys/stat.h>

#include <algorithm>

namespace verbcast::detail::shm {
namespace {

constexpr std::size_t first_segments = 2;

constexpr std::size_t offset_of_segment(std::size_t index) noexcept {
  return RingHeader::room + (index * segment_size);
}

int create_ring(std::size_t segments) {
  Descriptor file(::open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file) throw memory_error("create a ring");
  const bool sized = ftruncate(file.get(), static_cast<off_t>(offset_of_segment(segments))) == 0;
  const int error = sized ? reserve(file.get(), 0, offset_of_segment(first_segments)) : errno;
  if (error == 0) return file.release();
  throw memory_error("create a ring", error);
}

std::size_t size_of_ring(int fd) {
  struct stat status{};
  if (fstat(fd, &status) < 0) throw errno_error("read the size of a ring");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size < offset_of_segment(first_segments))
    throw Error(Status::invalid_argument, "a ring is too small");
  return size;
}

}  // namespace

RingWriter::RingWriter(std::size_t most_segments)
    : file_("create a ring", [=] { return create_ring(most_segments); }),
      memory_(fd(), offset_of_segment(most_segments), true),
      header_(*reinterpret_cast<RingHeader*>(memory_.data())),
      most_segments_(most_segments),
      at_(memory_.data() + offset_of_segment(0)) {
  header_.segments.store(first_segments, std::memory_order_relaxed);
}

void RingWriter::enter_next_segment() noexcept {
  const std::uint64_t next = (position_ / segment_size) + 1;
  std::uint64_t segments = header_.segments.load(std::memory_order_relaxed);
  if (next == segments && segments < most_segments_ &&
      reserve(fd(), offset_of_segment(segments), segment_size) == 0) {
    header_.segments.store(++segments, std::memory_order_relaxed);
  }
  // Release, so that a reader which jumps by it finds the first word of each later segment cleared.
  if (next >= segments) header_.oldest.store(next - segments + 1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_release);
  std::byte* const start = memory_.data() + offset_of_segment(next % segments);
  word_at(start).store(0, std::memory_order_relaxed);
  word_at(at_).store(next_segment, std::memory_order_release);
  at_ = start;
  position_ = next * segment_size;
}

RingReader::RingReader(int fd, Position start)
    : memory_(fd, size_of_ring(fd), false),
      header_(*reinterpret_cast<const RingHeader*>(memory_.data())) {
  move_to(start / cache_line * cache_line);
}

void RingReader::move_to(Position position) noexcept {
  const std::uint64_t mapped = (memory_.size() - RingHeader::room) / segment_size;
  const std::uint64_t segments =
      std::clamp<std::uint64_t>(header_.segments.load(std::memory_order_relaxed), 1, mapped);
  position_ = position;
  at_ = memory_.data() + offset_of_segment(position / segment_size % segments) +
        (position % segment_size);
}

std::span<const std::byte> RingReader::follow(std::uint32_t word) noexcept {
  if (word != next_segment || !is_intact()) return {};
  move_to(((position_ / segment_size) + 1) * segment_size);
  const std::uint32_t size = word_at(at_).load(std::memory_order_acquire);
  return {at_, size <= max_frame_size ? size : 0};
}

// A reader that was only away loses as little as can be. A reader that is too slow would lose the
// oldest segment again while it reads it, so it takes a lead.
void RingReader::catch_up() noexcept {
  const std::uint64_t oldest = header_.oldest.load(std::memory_order_acquire);
  const std::uint64_t segments = header_.segments.load(std::memory_order_relaxed);
  const std::uint64_t lead = position_ < calm_from_ ? (segments - 1) / 2 : 0;
  move_to((oldest + lead) * segment_size);
  calm_from_ = position_ + (segments * segment_size);
}

}  // namespace verbcast::detail::shm
