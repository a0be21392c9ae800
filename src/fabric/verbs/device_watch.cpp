#include "fabric/verbs/device_watch.hpp"

#include "base/errors.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail {
namespace {

// librdmacm closes a removed device only when it next lists the devices, and never the last one.
// So we close the files under its descriptors, and leave it numbers that it can close later.
void revoke(const ibv_context& context) noexcept {
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!nothing) return;
  for (const int fd : {context.cmd_fd, context.async_fd}) dup3(nothing.get(), fd, O_CLOEXEC);
}

}  // namespace

DeviceWatch::DeviceWatch(const FabricConfig& config)
    : manager_(config), interface_(config.interface.name) {
  const auto on_event = [this](const CmEvent& event) {
    removed_ = removed_ || event.type == RDMA_CM_EVENT_DEVICE_REMOVAL;
    moved_ = moved_ || event.type == RDMA_CM_EVENT_ADDR_CHANGE;
  };
  for (const Prefix& each : config.interface.addresses) {
    try {
      id_ = manager_.bind(each.address, RDMA_PS_UDP, on_event);
      return;
    } catch (const Error&) {
      // An address that is still being tested for duplicates cannot be bound.
      if (&each == &config.interface.addresses.back()) throw;
    }
  }
}

std::optional<Error> DeviceWatch::poll() {
  manager_.dispatch();
  if (std::exchange(moved_, false) && !removed_)
    return make_error(Status::network_down, "{} has failed over to another port", interface_);
  if (!removed_ || !id_) return std::nullopt;
  // A program that uses librdmacm itself may have objects on that context.
  if (!rdma().program_has_cm) revoke(*id_->context());
  id_.reset();
  return make_error(Status::network_down, "the RDMA device of {} is being removed", interface_);
}

}  // namespace verbcast::detail
