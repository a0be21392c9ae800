// One collective at one rank: what it sends, and what it awaits from whom.
#pragma once

#include <array>

#include <span>
#include <vector>

#include <verbcast/team.hpp>

namespace verbcast::detail {

/// Goes ahead of a rank's data, as a message of its own. docs/wire-formats.md has the layout.
struct Preface {
  enum class Kind : std::uint8_t { broadcast = 1, allgather = 2, barrier = 3 };
  static constexpr std::size_t wire_size = 14;

  Kind kind = Kind::barrier;
  bool degraded = false;
  std::uint32_t number = 0;
  std::uint64_t size = 0;

  [[nodiscard]] std::array<std::byte, wire_size> write() const noexcept;
  /// `message` has at least wire_size bytes.
  static Preface read(Bytes message) noexcept;
};

const char* to_string(Preface::Kind kind) noexcept;

struct Seat {
  std::size_t rank = 0;
  std::size_t size = 0;
};

/// All ranks of an allgather send at once. This is the part of the busiest link, which receives
/// `most_received` bytes, that a rank with a block of `own` bytes may use.
double allgather_share(std::size_t own, std::size_t most_received) noexcept;

struct Collective {
  struct Part {
    std::size_t rank = 0;
    std::span<std::byte> rest{};
    bool begun = false;
  };

  /// These throw Error for what does not fit. The second puts `mine` in its place.
  static Collective broadcast(Seat seat, std::span<std::byte> data, std::size_t root);
  static Collective allgather(Seat seat, Bytes mine, std::span<std::byte> all,
                              std::span<const std::size_t> sizes);
  static Collective barrier(Seat seat);

  Preface::Kind kind = Preface::Kind::barrier;
  bool owes_preface = false;
  Bytes unsent{};
  std::vector<Part> awaited{};
  double share = 1;  ///< Of the busiest link, that is this rank's to use.
};

}  // namespace verbcast::detail
