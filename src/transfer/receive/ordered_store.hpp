#pragma once

#include "transfer/receive/destination.hpp"
#include "transfer/receive/store.hpp"

namespace verbcast::transfer {

/// Writes one file from its start to its end: one that comes from a pipe, or goes to a pipe, a
/// device or a descriptor. After a gap, it needs all the rest again.
class OrderedStore final : public Store {
 public:
  OrderedStore(Destination& destination, const StoreContext& context);

  void take(const Piece& piece) override;
  void tell(Needs& needs) override;
  void finish(const Finish& finish) override;
  [[nodiscard]] std::uint64_t bytes_in_place() const noexcept override { return written_; }
  [[nodiscard]] TransferChanges changes() const noexcept override {
    return {.updated = 1, .bytes = taken_};
  }

 private:
  void write(Bytes bytes);
  void write_zeros_until(std::uint64_t end);

  Destination& destination_;
  const StoreContext& context_;
  std::uint64_t written_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace verbcast::transfer
