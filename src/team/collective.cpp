#include "team/collective.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace verbcast::detail {

std::array<std::byte, Preface::wire_size> Preface::write() const noexcept {
  std::array<std::byte, wire_size> message{static_cast<std::byte>(kind),
                                           static_cast<std::byte>(degraded)};
  store_big(&message[2], number);
  store_big(&message[6], size);
  return message;
}

Preface Preface::read(Bytes message) noexcept {
  return {static_cast<Kind>(message[0]), (message[1] & std::byte{1}) != std::byte{0},
          load_big<std::uint32_t>(&message[2]), load_big<std::uint64_t>(&message[6])};
}

const char* to_string(Preface::Kind kind) noexcept {
  switch (kind) {
    case Preface::Kind::broadcast: return "broadcast";
    case Preface::Kind::allgather: return "allgather";
    case Preface::Kind::barrier: return "barrier";
  }
  return "unknown collective";
}

double allgather_share(std::size_t own, std::size_t most_received) noexcept {
  constexpr std::size_t unpaced = 4096;
  return std::min(
      1.0, static_cast<double>(own + unpaced) / static_cast<double>(most_received + unpaced));
}

Collective Collective::broadcast(Seat seat, std::span<std::byte> data, std::size_t root) {
  require_within<std::size_t>("the root", root, 0, seat.size - 1);
  Collective result{.kind = Preface::Kind::broadcast};
  if (root != seat.rank) {
    result.awaited.push_back({root, data});
  } else if (seat.size > 1) {
    result.owes_preface = true;
    result.unsent = data;
  }
  return result;
}

Collective Collective::allgather(Seat seat, Bytes mine, std::span<std::byte> all,
                                 std::span<const std::size_t> sizes) {
  if (sizes.size() != seat.size) {
    throw make_error(Status::invalid_argument, "a team of {} needs as many sizes, not {}",
                     seat.size, sizes.size());
  }
  Collective result{.kind = Preface::Kind::allgather, .owes_preface = seat.size > 1};
  std::span<std::byte> rest = all;
  std::span<std::byte> own;
  for (std::size_t rank = 0; rank < seat.size; ++rank) {
    if (sizes[rank] > rest.size()) {
      throw make_error(Status::invalid_argument, "the blocks do not fit in {} bytes", all.size());
    }
    if (rank == seat.rank) {
      own = rest.first(sizes[rank]);
    } else {
      result.awaited.push_back({rank, rest.first(sizes[rank])});
    }
    rest = rest.subspan(sizes[rank]);
  }
  if (mine.size() != own.size()) {
    throw make_error(Status::invalid_argument, "this rank's block must have {} bytes, not {}",
                     own.size(), mine.size());
  }
  if (!own.empty() && mine.data() != own.data()) std::memmove(own.data(), mine.data(), own.size());
  if (seat.size > 1) result.unsent = own;

  result.share = allgather_share(own.size(), all.size() - rest.size() - std::ranges::min(sizes));
  return result;
}

Collective Collective::barrier(Seat seat) {
  Collective result = allgather(seat, {}, {}, std::vector<std::size_t>(seat.size));
  result.kind = Preface::Kind::barrier;
  return result;
}

}  // namespace verbcast::detail
