#include "buffer.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "binding.hpp"

namespace pmpi {
namespace {

constexpr int opaque = -1;

int combiner_of(Handle type) {
  int combiner = 0;
  if (host().type_get_envelope_c == nullptr) {
    std::array<int, 3> counts{};
    check(host().type_get_envelope(type, counts.data(), &counts[1], &counts[2], &combiner));
    return combiner;
  }
  std::array<Count, 4> counts{};
  check(host().type_get_envelope_c(type, counts.data(), &counts[1], &counts[2], &counts[3],
                                   &combiner));
  return counts[2] > 0 ? opaque : combiner;  // Only the large-count call could open such a type.
}

// Extents alone do not tell: a type without gaps may still list its parts in any order.
bool is_plain(Handle type) {
  const Host& mpi = host();
  const int combiner = combiner_of(type);
  if (combiner == mpi.combiner_named) {
    Count size = 0;
    Count lower = 0;
    Count extent = 0;
    check(mpi.type_size_x(type, &size));
    check(mpi.type_get_extent(type, &lower, &extent));
    return lower == 0 && extent == size;
  }
  if (combiner != mpi.combiner_contiguous && combiner != mpi.combiner_dup) return false;
  int count = 0;
  Count unused = 0;
  Handle inner = 0;
  check(mpi.type_get_contents(type, combiner == mpi.combiner_contiguous ? 1 : 0, 0, 1, &count,
                              &unused, &inner));
  inner = mpi.clean(inner);
  const bool plain = is_plain(inner);
  // Fortran's parameterised types are predefined too, and may not be freed.
  const int inner_combiner = combiner_of(inner);
  if (inner_combiner != mpi.combiner_named &&
      std::ranges::count(mpi.combiners_f90, inner_combiner) == 0)
    mpi.type_free(&inner);
  return plain;
}

/// Packed bytes as a Buffer, even more of them than an int can count.
class Packed {
 public:
  explicit Packed(std::span<std::byte> bytes)
      : buffer_{bytes.data(), static_cast<Count>(bytes.size()), host().packed} {
    const Host& mpi = host();
    if (mpi.sendrecv_c != nullptr || bytes.size() <= INT_MAX) return;
    constexpr std::size_t piece = std::size_t{1} << 30;
    const std::array lengths{static_cast<int>(bytes.size() / piece),
                             static_cast<int>(bytes.size() % piece)};
    const std::array<Count, 2> places{0, static_cast<Count>(bytes.size() / piece * piece)};
    std::array<Handle, 2> types{0, mpi.packed};
    check(mpi.type_contiguous(piece, mpi.packed, types.data()));
    const std::array as_ints{static_cast<int>(types[0]), static_cast<int>(types[1])};
    Handle whole = 0;
    check(mpi.type_create_struct(
        2, lengths.data(), places.data(),
        mpi.int_handles ? static_cast<const void*>(as_ints.data()) : types.data(), &whole));
    mpi.type_free(types.data());
    check(mpi.type_commit(&whole));
    buffer_ = {bytes.data(), 1, mpi.clean(whole)};
  }
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;
  ~Packed() {
    if (buffer_.type != host().packed) host().type_free(&buffer_.type);
  }

  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }

 private:
  Buffer buffer_;
};

// MPI_Pack would do, but it counts bytes in an int.
void copy(const Buffer& from, const Buffer& to, const Messenger& own) {
  const int self = rank_in(own.comm());
  StatusRoom status;
  const auto by = [&]<typename Size>(auto* sendrecv, Size /*of_counts*/) {
    return sendrecv(from.start, static_cast<Size>(from.count), from.type, self, own.tag(), to.start,
                    static_cast<Size>(to.count), to.type, self, own.tag(), own.comm(), &status);
  };
  check_own(host().sendrecv_c != nullptr ? by(host().sendrecv_c, Count{}) : by(host().sendrecv, 0));
}

}  // namespace

// Some MPIs link these runtimes on every host, so the device decides.
bool may_use_a_gpu() noexcept {
  const auto exists = [](const char* device) { return access(device, F_OK) == 0; };
  static const bool windows = exists("/dev/dxg");
  static const bool nvidia = windows || exists("/dev/nvidiactl");
  static const bool amd = windows || exists("/dev/kfd");
  static const bool intel = windows || exists("/dev/dri/renderD128");
  return (nvidia && is_loaded("/libcuda.so")) ||
         (amd && (is_loaded("/libamdhip64.so") || is_loaded("/libhsa-runtime64.so"))) ||
         (intel && is_loaded("/libze_loader.so"));
}

std::size_t Buffer::bytes() const {
  Count size = 0;
  check(host().type_size_x(type, &size));
  return static_cast<std::size_t>(size) * static_cast<std::size_t>(count);
}

std::optional<std::span<std::byte>> Buffer::plain() const {
  if (!is_plain(type) || may_use_a_gpu()) return std::nullopt;
  return std::span(static_cast<std::byte*>(start), bytes());
}

void Buffer::pack(std::span<std::byte> packed, const Messenger& own) const {
  if (packed.empty()) return;
  if (!plain()) return copy(*this, Packed(packed).buffer(), own);
  if (start != packed.data()) std::memmove(packed.data(), start, packed.size());
}

void Buffer::unpack(std::span<std::byte> packed, const Messenger& own) const {
  if (packed.empty()) return;
  if (!plain()) return copy(Packed(packed).buffer(), *this, own);
  std::memcpy(start, packed.data(), packed.size());
}

}  // namespace pmpi
