#pragma once

#include "transfer/errors.hpp"
#include "transfer/pulse.hpp"
#include "transfer/wire/messages.hpp"

namespace verbcast::transfer {

/// What a store is given by its receiver. All of it outlives the store.
struct StoreContext {
  const Offer& offer;
  const Manifest& manifest;
  const FileReceiverOptions& options;
  Pulse& pulse;
  /// Before a wait for the disk, in which there will be no pulse.
  std::function<void()> will_sync;
  std::function<void(TransferEvent::Kind, std::string)> raise;
};

/// Where a receiver puts what it gets. Every failure of the disk throws FileError.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  /// Requires an intact piece. One that is not needed is passed over.
  virtual void take(const Piece& piece) = 0;
  /// At the end of a round: does what was put off, and fills in what is still lacking.
  virtual void tell(Needs& needs) = 0;
  /// Returns once all is on the disk. Throws if the source's flaw leaves the copy incomplete.
  virtual void finish(const Finish& finish) = 0;
  /// After a failure. With `to_resume`, keeps what a later run can use.
  virtual void abandon(bool /*to_resume*/) noexcept {}

  /// Of the source's, whether they had to travel or not.
  [[nodiscard]] virtual std::uint64_t bytes_in_place() const noexcept = 0;
  [[nodiscard]] virtual TransferChanges changes() const noexcept = 0;
};

/// The entry of the file that `piece` is part of. Throws if it is part of none.
inline Index file_of(const Piece& piece, const Manifest& manifest) {
  if (piece.chunk >= manifest.chunks()) fail_as_foreign();
  const Index index = manifest.file_at(piece.chunk);
  const Entry& file = manifest[index];
  if (piece.chunks().end > file.chunks().end ||
      (piece.kind == Piece::Kind::holes && !file.is_sparse()) ||
      !piece.fits(file.bytes_of(piece.chunks()).size()))
    fail_as_foreign();
  return index;
}

[[noreturn]] inline void fail_for_flaw(const Finish& finish, bool is_folder) {
  if (finish.flaw.empty()) fail_as_foreign();
  throw Error(Status::closed,
              (is_folder ? "the copy is not complete: " : "the sender gave the transfer up: ") +
                  finish.flaw);
}

}  // namespace verbcast::transfer
