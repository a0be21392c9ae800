// One RoCE v2 device, with one port, for each IP interface.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <verbcast/interface.hpp>
#include <verbcast/options.hpp>

#include "addresses.hpp"
#include "event_queue.hpp"

namespace standin {

inline constexpr std::uint8_t the_port = 1;
inline constexpr std::uint16_t the_pkey = 0xffff;
inline constexpr std::uint32_t multicast_qpn = 0xffffff;

namespace limits {
inline constexpr unsigned gids = 128;
inline constexpr int work_requests = 1 << 16;
inline constexpr int scatter_entries = 32;
inline constexpr int inline_bytes = 4096;
inline constexpr int completions = (1 << 22) - 1;
inline constexpr std::uint32_t message_bytes = 8 << 20;  ///< On a connection.
inline constexpr int groups = 8192;
}  // namespace limits

struct AsyncEvent : ibv_async_event {
  Unacknowledged* account = nullptr;
};

/// What the objects of one context share. It outlives the context if they do.
struct Session {
  EventQueue<AsyncEvent> events;
  std::atomic<bool> closed{false};
};

/// Lives as long as the process, so a program may keep its pointer. Thread-safe.
class Device : public ibv_device, public ForkStamp {
 public:
  /// `local`: the user called it that, which has a UDP port of its own.
  Device(const verbcast::Interface& interface, bool local);

  [[nodiscard]] unsigned index() const noexcept { return index_; }
  [[nodiscard]] __be64 guid() const noexcept { return guid_; }
  [[nodiscard]] bool active() const noexcept { return active_; }
  [[nodiscard]] bool removed() const noexcept { return removed_; }
  [[nodiscard]] bool loopback() const noexcept { return loopback_; }
  [[nodiscard]] ibv_mtu mtu() const noexcept { return mtu_; }
  [[nodiscard]] std::size_t mtu_bytes() const noexcept { return std::size_t{128} << mtu(); }

  // An address keeps its GID index for as long as the interface has it.
  [[nodiscard]] std::optional<IpAddress> gid(unsigned gid_index) const;
  [[nodiscard]] std::optional<std::uint8_t> index_of(const IpAddress& address) const;
  /// Of either family, if none is given.
  [[nodiscard]] std::optional<IpAddress> first_address(std::optional<bool> ipv4 = {}) const;

  /// For an endpoint that sends from `source`.
  [[nodiscard]] verbcast::EndpointOptions endpoint_options(const IpAddress& source) const;

  /// The session gets the port's events for as long as it lives.
  void report_to(const std::shared_ptr<Session>& session);
  /// Follows the interface, which is null once it has gone.
  void update(const verbcast::Interface* interface);

 private:
  bool update_gids(const std::vector<verbcast::Prefix>& addresses);
  void raise(ibv_event_type type);

  const unsigned index_;
  const __be64 guid_;
  const bool loopback_;
  const bool local_;
  std::atomic<bool> active_{false};
  std::atomic<bool> removed_{false};
  std::atomic<ibv_mtu> mtu_{IBV_MTU_256};

  mutable std::mutex mutex_;
  std::string interface_name_;
  std::array<std::optional<IpAddress>, limits::gids> gids_{};
  std::vector<std::weak_ptr<Session>> sessions_;
};

/// Asks the kernel, and brings every device up to date. Programs often take the first device, so
/// active ones come first and the loopback interface's last of those.
std::vector<Device*> current_devices();

/// From now on the devices follow their interfaces unasked.
void watch_devices();

/// Has the engine call `listener`, with no lock held, whenever a device may have been removed.
void on_device_change(void (*listener)());

}  // namespace standin
