#include "buffer.hpp"

#include <array>
#include <climits>
#include <cstring>

#include "process.hpp"

namespace pmpi {
namespace {

int combiner_of(MPI_Datatype type) {
  int combiner = 0;
#if MPI_VERSION >= 4
  std::array<MPI_Count, 4> counts{};
  check(
      PMPI_Type_get_envelope_c(type, counts.data(), &counts[1], &counts[2], &counts[3], &combiner));
  // Only the large-count call could open such a type.
  if (counts[2] > 0) return MPI_UNDEFINED;
#else
  std::array<int, 3> counts{};
  check(PMPI_Type_get_envelope(type, counts.data(), &counts[1], &counts[2], &combiner));
#endif
  return combiner;
}

// Extents alone do not tell: a type without gaps may still list its parts in any order.
bool is_plain(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  if (combiner == MPI_COMBINER_NAMED) {
    int size = 0;
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    check(PMPI_Type_size(type, &size));
    check(PMPI_Type_get_extent(type, &lower, &extent));
    return lower == 0 && extent == size;
  }
  if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP) return false;
  int count = 0;
  MPI_Aint unused = 0;
  MPI_Datatype inner = MPI_DATATYPE_NULL;
  check(PMPI_Type_get_contents(type, combiner == MPI_COMBINER_CONTIGUOUS ? 1 : 0, 0, 1, &count,
                               &unused, &inner));
  const bool plain = is_plain(inner);
  const int inner_combiner = combiner_of(inner);
  // These too are predefined, and may not be freed.
  if (inner_combiner != MPI_COMBINER_NAMED && inner_combiner != MPI_COMBINER_F90_REAL &&
      inner_combiner != MPI_COMBINER_F90_COMPLEX && inner_combiner != MPI_COMBINER_F90_INTEGER) {
    PMPI_Type_free(&inner);
  }
  return plain;
}

/// Packed bytes as a Buffer, even more of them than an int can count.
class Packed {
 public:
  explicit Packed(std::span<std::byte> bytes)
      : buffer_{bytes.data(), static_cast<Count>(bytes.size()), MPI_PACKED} {
    if (MPI_VERSION >= 4 || bytes.size() <= INT_MAX) return;
    constexpr std::size_t piece = std::size_t{1} << 30;
    const std::array lengths{static_cast<int>(bytes.size() / piece),
                             static_cast<int>(bytes.size() % piece)};
    const std::array<MPI_Aint, 2> places{0, static_cast<MPI_Aint>(bytes.size() / piece * piece)};
    std::array<MPI_Datatype, 2> types{MPI_DATATYPE_NULL, MPI_PACKED};
    check(PMPI_Type_contiguous(piece, MPI_PACKED, types.data()));
    check(PMPI_Type_create_struct(2, lengths.data(), places.data(), types.data(), &buffer_.type));
    PMPI_Type_free(types.data());
    check(PMPI_Type_commit(&buffer_.type));
    buffer_.count = 1;
  }
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;
  ~Packed() {
    if (buffer_.type != MPI_PACKED) PMPI_Type_free(&buffer_.type);
  }

  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }

 private:
  Buffer buffer_;
};

// MPI_Pack would do, but it counts bytes in an int.
void copy(const Buffer& from, const Buffer& to, MPI_Comm own) {
  const int self = rank_in(own);
  check(WITH_LARGE_COUNTS(PMPI_Sendrecv)(from.start, from.count, from.type, self, 0, to.start,
                                         to.count, to.type, self, 0, own, MPI_STATUS_IGNORE));
}

}  // namespace

std::size_t Buffer::bytes() const {
  MPI_Count size = 0;
  check(PMPI_Type_size_x(type, &size));
  return static_cast<std::size_t>(size) * static_cast<std::size_t>(count);
}

std::optional<std::span<std::byte>> Buffer::plain() const {
  if (!is_plain(type) || gpu_runtime_is_loaded()) return std::nullopt;
  return std::span(static_cast<std::byte*>(start), bytes());
}

void Buffer::pack(std::span<std::byte> packed, MPI_Comm own) const {
  if (packed.empty()) return;
  if (!plain()) return copy(*this, Packed(packed).buffer(), own);
  if (start != packed.data()) std::memmove(packed.data(), start, packed.size());
}

void Buffer::unpack(std::span<std::byte> packed, MPI_Comm own) const {
  if (packed.empty()) return;
  if (!plain()) return copy(Packed(packed).buffer(), *this, own);
  std::memcpy(start, packed.data(), packed.size());
}

}  // namespace pmpi
