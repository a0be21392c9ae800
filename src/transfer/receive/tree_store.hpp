#pragma once

#include <set>

#include "transfer/receive/incoming_file.hpp"
#include "transfer/receive/publisher.hpp"

namespace verbcast::transfer {

/// Writes a folder or a lone file, with its chunks in any order, and takes only what is missing.
class TreeStore final : public Store {
 public:
  /// Compares what is at `path` with the manifest. `receiver` is this receiver's name.
  TreeStore(const std::filesystem::path& path, const std::string& shown,
            const std::string& receiver, const StoreContext& context);

  void take(const Piece& piece) override;
  void tell(Needs& needs) override;
  void finish(const Finish& finish) override;
  void abandon(bool to_resume) noexcept override;
  [[nodiscard]] std::uint64_t bytes_in_place() const noexcept override { return in_place_; }
  [[nodiscard]] TransferChanges changes() const noexcept override { return changes_; }

 private:
  static Plan make_plan(TargetTree& tree, const std::string& receiver, const StoreContext& context);
  void require_room() const;
  void want_only_doubtful_sums();

  IncomingFile& open(Index index);
  void take(IncomingFile& file, const Piece& piece, ChunkRange chunks);
  void note_got(ChunkRange chunks);
  void note_lacking(const ChunkSet& chunks);
  /// The file lacks nothing, and is sealed.
  void on_whole(IncomingFile& file, Index index);
  void publish(IncomingFile& file, Index index);
  void forget(Index index) noexcept;
  void remove_partials(bool to_resume);

  const StoreContext& context_;
  const Manifest& manifest_;
  TargetTree tree_;
  Plan plan_;
  FolderCursor cursor_;
  Publisher publisher_{tree_, context_};
  std::map<Index, IncomingFile> files_;  // Those that have begun.
  std::optional<Index> open_;            // The one of them that has its descriptors.
  std::optional<Index> noted_folder_;    // The last that the tree was told of.
  std::set<Index> to_patch_;             // Whole, but for what is to be copied from the old file.
  std::vector<std::byte> scratch_ = std::vector<std::byte>(chunk_size);
  std::uint64_t in_place_ = 0;
  TransferChanges changes_;
};

}  // namespace verbcast::transfer
