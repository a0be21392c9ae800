// A driver that cannot take a device from its users, such as Soft-RoCE, waits for them to close it,
// and only librdmacm's ids are told. This keeps one id, also while there is no group and no link.
#pragma once

#include "fabric/verbs/connection_manager.hpp"

namespace verbcast::detail {

class RemovalWatch {
 public:
  /// Throws Error.
  explicit RemovalWatch(const FabricConfig& config);

  /// Readable when poll() has work.
  [[nodiscard]] int fd() const noexcept { return manager_.fd(); }
  /// True, once, when the device is being removed. librdmacm has then let go of it.
  bool poll();

 private:
  ConnectionManager manager_;
  std::unique_ptr<CmRequest> id_;
  bool removed_ = false;
};

}  // namespace verbcast::detail
