// Finding, making and removing the one file that a user's endpoints in a network namespace share.
//
// No step may wait for another process, which could be stopped. So a table has a random name in a
// folder with a known one: rename() installs such a folder only in place of an empty one or of
// none, and whoever removes a table late can only hit that same table.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "fabric/shm/memory.hpp"

namespace verbcast::detail::shm {

inline constexpr std::size_t max_endpoints = 1024;
inline constexpr std::size_t table_row_size = 1024;

struct TableHeader {
  static constexpr std::size_t room = 4096;
  static constexpr std::uint64_t ended = std::uint64_t{1} << 63;

  /// Counts every change. Once it has the bit `ended`, the table is not to be used.
  std::atomic<std::uint64_t> epoch;
  /// No row from here on has ever been used, or has its memory.
  std::atomic<std::uint64_t> rows;
};

/// It holds one row, by a lock that the kernel drops when the process dies.
class TableFile {
 public:
  /// `socket` tells the network namespace. Throws Error.
  static std::unique_ptr<TableFile> join(int socket);

  TableFile(Fd file, std::string path);
  TableFile(const TableFile&) = delete;
  TableFile& operator=(const TableFile&) = delete;
  /// Removes the table, unless someone holds a row.
  ~TableFile();

  [[nodiscard]] TableHeader& header() const noexcept {
    return *reinterpret_cast<TableHeader*>(memory_.data());
  }
  [[nodiscard]] std::byte* row(std::size_t index) const noexcept {
    return memory_.data() + TableHeader::room + (index * table_row_size);
  }
  [[nodiscard]] std::size_t own_row() const noexcept { return own_row_; }

 private:
  static std::unique_ptr<TableFile> open_in(const std::string& home);
  static std::unique_ptr<TableFile> create_as(const std::string& home);
  static void sweep();
  /// False if the table has ended.
  bool take_row();

  Fd file_;
  std::string path_;
  Mapping memory_;
  std::size_t own_row_ = 0;
};

}  // namespace verbcast::detail::shm
