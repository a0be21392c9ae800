#include "fabric/shm/directory.hpp"

#include "base/bytes.hpp"

namespace verbcast::detail::shm {
namespace {

std::size_t interest_bit(const Gid& group) noexcept {
  constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
  const std::uint64_t folded = (load_big<std::uint64_t>(group.bytes.data()) * golden) ^
                               load_big<std::uint64_t>(&group.bytes[8]);
  return (folded * golden >> 32) % (64 * DirectoryRow::interest_words);
}

}  // namespace

Directory::Directory(int socket, std::uint64_t name)
    : table_(TableFile::join(socket)), header_(table_->header()), own_((*this)[table_->own_row()]) {
  // The row's last holder may have died at any point, and replies to it must not come to us.
  constexpr std::size_t generations = 8191;
  const std::size_t generation = (own_.qpn / max_endpoints % generations) + 1;
  qpn_ = Qpn{static_cast<std::uint32_t>((generation * max_endpoints) + table_->own_row())};
  own_.name = 0;
  for (auto& word : own_.interest) word = 0;
  own_.sleep_count = 0;
  own_.qpn = static_cast<std::uint32_t>(qpn_);
  own_.name = name;
  ++header_.epoch;
}

Directory::~Directory() {
  own_.name = 0;
  ++header_.epoch;
}

bool Directory::may_want(std::size_t row, const Gid& group) const noexcept {
  const std::size_t bit = interest_bit(group);
  return ((*this)[row].interest[bit / 64] >> (bit % 64) & 1) != 0;
}

std::uint64_t Directory::change_interest(const Gid& group, int change) noexcept {
  const std::size_t bit = interest_bit(group);
  const std::uint64_t mask = std::uint64_t{1} << (bit % 64);
  groups_by_bit_[bit] += change;
  std::atomic<std::uint64_t>& word = own_.interest[bit / 64];
  word = groups_by_bit_[bit] > 0 ? word | mask : word & ~mask;
  return ++header_.epoch;
}

}  // namespace verbcast::detail::shm
