#pragma once

#include "transfer/receive/plan.hpp"

namespace verbcast::transfer {

/// A file that is being put together: from pieces, from the partial file of an earlier run, and
/// from the old file that it is to replace. Nothing is written while all has matched the old one.
class IncomingFile {
 public:
  /// `scratch` holds a chunk.
  IncomingFile(TargetTree& tree, const StoreContext& context, Index index,
               std::span<std::byte> scratch) noexcept
      : tree_(tree),
        context_(context),
        index_(index),
        entry_(tree.manifest()[index]),
        scratch_(scratch) {}

  /// Opens whichever files there are to compare with. `folder` is valid until close().
  void open(int folder, bool has_candidates);
  void close() noexcept;

  /// Whether the content that `piece` describes is here already, at `chunks` of it.
  bool finds(const Piece& piece, ChunkRange chunks);
  /// Requires data or holes.
  void write(const Piece& piece, ChunkRange chunks);

  /// If every chunk was found in an old file of the same size: that file's status.
  [[nodiscard]] std::optional<struct stat> unchanged() const noexcept;
  [[nodiscard]] bool has_partial() const noexcept { return has_partial_; }
  [[nodiscard]] bool draws_on_old() const noexcept { return !in_old_.empty(); }
  /// Copies what was found in the old file. Returns those chunks if it has changed since.
  ChunkSet copy_from_old();
  /// Gives the partial file its size and attributes, and hands it over.
  Descriptor complete();

 private:
  int partial();
  bool holds(int fd, const Piece& piece, ChunkRange chunks);
  /// Makes sure that the partial file has zeros there.
  void clear(ByteRange range);
  bool copy_run(ChunkRange chunks);
  void set_access_of_new_output(int fd);
  void require(bool succeeded) const;

  TargetTree& tree_;
  const StoreContext& context_;
  Index index_;
  const Entry& entry_;
  std::span<std::byte> scratch_;
  int folder_ = -1;

  Descriptor partial_;
  bool has_partial_ = false;
  std::uint64_t resumed_size_ = 0;  // An earlier run may have left anything before this offset.
  std::uint64_t unflushed_ = 0;

  Descriptor old_;
  std::optional<struct stat> old_status_;  // From when it was first opened.
  ChunkSet in_old_;
};

}  // namespace verbcast::transfer
