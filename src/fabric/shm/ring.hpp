// One writer's frames, for any number of readers that it knows nothing of. The writer never waits,
// and a reader writes nothing, so whoever dies or stops harms nobody.
//
// A frame begins with a word that holds its size, and is stored last. A ring is used a segment at a
// time, and `oldest` names the first that is intact. A reader copies, and then looks at `oldest` to
// learn whether its copy is good.
//
// Why the orderings are enough:
//
// - The word is stored with release and loaded with acquire, so whoever sees it sees the frame, and
//   also the zero that went before it into the next frame's word. Old payload is never taken for a
//   word. On x86-64 these are plain moves, as stores keep their order and so do loads; on ARM they
//   are stlr and ldar.
// - The writer stores `oldest`, has a release fence, and then overwrites. The reader copies, has an
//   acquire fence, and then loads `oldest`. So if it copied one new byte, it sees the new `oldest`.
//   A release store would not do: it lets later stores pass. On x86-64 the fences only bind the
//   compiler, and a string or non-temporal copy is fenced by memcpy itself; on ARM they are dmb ish
//   and dmb ishld. C++ calls the copy a race, but its bytes are not looked at unless it was none.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "fabric/shm/memory.hpp"

namespace verbcast::detail::shm {

inline constexpr std::size_t segment_size = 65536;
/// A segment's last line is kept for the word that leads to the next.
inline constexpr std::size_t max_frame_size = segment_size - cache_line;

/// Counts bytes from the ring's first, through every lap.
using Position = std::uint64_t;

struct RingHeader {
  static constexpr std::size_t room = 4096;

  std::atomic<std::uint64_t> oldest;
  /// It grows during the first lap, and only then, so a segment never changes its place.
  std::atomic<std::uint64_t> segments;
};

inline constexpr std::uint32_t next_segment = 0xffffffff;

inline std::atomic_ref<std::uint32_t> word_at(std::byte* frame) noexcept {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(frame));
}

constexpr std::size_t in_whole_lines(std::size_t size) noexcept {
  return (size + cache_line - 1) / cache_line * cache_line;
}

/// A prefetch for writing. GCC makes a plain one of its builtin unless the target is a given CPU.
inline void own_soon(const std::byte* line) noexcept {
#ifdef __x86_64__
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

class RingWriter {
 public:
  /// It takes memory as it first needs it, and makes do with less if there is none. Throws Error.
  explicit RingWriter(std::size_t most_segments);

  /// Where the next frame goes, with room for at least `size` bytes. The word is not the caller's.
  std::span<std::byte> open(std::size_t size) noexcept {
    if (position_ % segment_size + size > max_frame_size) [[unlikely]]
      enter_next_segment();
    return {at_, max_frame_size - (position_ % segment_size)};
  }

  void commit(std::size_t size) noexcept {
    const std::size_t step = in_whole_lines(size);
    word_at(at_ + step).store(0, std::memory_order_relaxed);
    word_at(at_).store(static_cast<std::uint32_t>(size), std::memory_order_release);
    at_ += step;
    position_ += step;
    // Readers had these lines a lap ago. To win them back now takes that out of the next send.
    if (step <= 4 * cache_line && position_ % segment_size + step < segment_size) {
      for (std::size_t ahead = cache_line; ahead <= step; ahead += cache_line)
        own_soon(at_ + ahead);
    }
  }

  [[nodiscard]] Position position() const noexcept { return position_; }
  /// The file has no name, so its memory goes with the last who has it.
  [[nodiscard]] int fd() const noexcept { return file_.get(); }

 private:
  void enter_next_segment() noexcept;

  Fd file_;
  Mapping memory_;
  RingHeader& header_;
  std::size_t most_segments_;
  Position position_ = 0;
  std::byte* at_;
};

class RingReader {
 public:
  /// Throws Error.
  RingReader(int fd, Position start);

  /// The next frame, which may change at any moment; or nothing, which may mean an overrun too.
  std::span<const std::byte> peek() noexcept {
    __builtin_prefetch(at_ + cache_line);  // So that a small frame's two misses overlap.
    const std::uint32_t size = word_at(at_).load(std::memory_order_acquire);
    if (size > max_frame_size - (position_ % segment_size)) [[unlikely]]
      return follow(size);
    return {at_, size};
  }

  /// Whether all that was read of the frame, or of its absence, is true.
  [[nodiscard]] bool is_intact() const noexcept {
    std::atomic_thread_fence(std::memory_order_acquire);
    return header_.oldest.load(std::memory_order_relaxed) <= position_ / segment_size;
  }

  void pass(std::size_t size) noexcept {
    at_ += in_whole_lines(size);
    position_ += in_whole_lines(size);
  }

  /// After an overrun.
  void catch_up() noexcept;

 private:
  std::span<const std::byte> follow(std::uint32_t word) noexcept;
  void move_to(Position position) noexcept;

  Mapping memory_;
  const RingHeader& header_;
  Position position_ = 0;
  Position calm_from_ = 0;  // A lap after the last overrun.
  std::byte* at_ = nullptr;
};

}  // namespace verbcast::detail::shm
