// What only librdmacm's ids are told: that a bond has moved to another device, or that a driver
// such as Soft-RoCE waits for its users to close a device. This keeps one id, also while there is
// no group and no link.
#pragma once

#include "fabric/verbs/connection_manager.hpp"

namespace verbcast::detail {

class DeviceWatch {
 public:
  /// Throws Error.
  explicit DeviceWatch(const FabricConfig& config);

  /// Readable when poll() has work.
  [[nodiscard]] int fd() const noexcept { return manager_.fd(); }
  /// Says each such thing once. librdmacm has then let go of a device that is being removed.
  std::optional<Error> poll();

 private:
  ConnectionManager manager_;
  std::unique_ptr<CmRequest> id_;
  std::string interface_;
  bool removed_ = false;
  bool moved_ = false;
};

}  // namespace verbcast::detail
