// Which endpoints there are, which groups each may want, and which of them sleep.
#pragma once

#include <array>

#include <verbcast/address.hpp>

#include "fabric/shm/table_file.hpp"

namespace verbcast::detail::shm {

/// One endpoint's row. Only that endpoint writes it, but for `rings_offered`.
struct DirectoryRow {
  static constexpr std::size_t interest_words = 112;

  std::atomic<std::uint64_t> name;  ///< Of its socket; 0 while the row is vacant.
  std::atomic<std::uint32_t> qpn;
  /// Odd while the endpoint wants to be woken. A sender never resets it, since the sender might die
  /// before it has sent the wake-up.
  alignas(cache_line) std::atomic<std::uint64_t> sleep_count;
  /// Counts rings that were handed to its socket, so that it need not poll that while it spins.
  std::atomic<std::uint64_t> rings_offered;
  /// A bit for each group that it has joined. Groups may share a bit.
  alignas(cache_line) std::array<std::atomic<std::uint64_t>, interest_words> interest;
};
static_assert(sizeof(DirectoryRow) == table_row_size &&
              std::atomic<std::uint64_t>::is_always_lock_free);

/// Whoever changes a row counts the epoch up afterwards, and a sender reads rows after it has
/// loaded the epoch with acquire. So a send that follows a join finds the joiner.
class Directory {
 public:
  /// Lists an endpoint, whose `socket` already listens under `name`. Throws Error.
  Directory(int socket, std::uint64_t name);
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory();

  [[nodiscard]] std::uint64_t epoch() const noexcept {
    return header_.epoch.load(std::memory_order_acquire);
  }
  [[nodiscard]] std::size_t rows() const noexcept {
    return std::min<std::size_t>(header_.rows.load(), max_endpoints);
  }
  [[nodiscard]] DirectoryRow& operator[](std::size_t row) const noexcept {
    return *reinterpret_cast<DirectoryRow*>(table_->row(row));
  }
  [[nodiscard]] bool may_want(std::size_t row, const Gid& group) const noexcept;
  static std::size_t row_of(Qpn qpn) noexcept {
    return static_cast<std::size_t>(qpn) % max_endpoints;
  }

  [[nodiscard]] DirectoryRow& own() const noexcept { return own_; }
  [[nodiscard]] Qpn qpn() const noexcept { return qpn_; }
  /// Each returns the first epoch in which senders see the change.
  std::uint64_t add_interest(const Gid& group) noexcept { return change_interest(group, 1); }
  std::uint64_t drop_interest(const Gid& group) noexcept { return change_interest(group, -1); }

 private:
  std::uint64_t change_interest(const Gid& group, int change) noexcept;

  std::unique_ptr<TableFile> table_;
  TableHeader& header_;
  DirectoryRow& own_;
  Qpn qpn_{};
  std::array<int, 64 * DirectoryRow::interest_words> groups_by_bit_{};
};

}  // namespace verbcast::detail::shm
