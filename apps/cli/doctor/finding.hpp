// What a check looks at, and what it finds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <verbcast/verbcast.hpp>

#include "discovery/kernel_device.hpp"

namespace cli::doctor {

using verbcast::detail::KernelDevice;

/// Where an endpoint with these options would be.
struct Subject {
  verbcast::EndpointOptions options;
  verbcast::Interface interface;
  verbcast::FabricKind fabric = verbcast::FabricKind::shm;
  std::uint16_t udp_port = 0;
  /// It is there even if the library cannot open it, and so reports none.
  std::optional<KernelDevice> device;

  /// Null unless the fabric is `verbs`.
  [[nodiscard]] const verbcast::RdmaPort* port() const noexcept {
    return fabric == verbcast::FabricKind::verbs && interface.rdma ? &*interface.rdma : nullptr;
  }
  [[nodiscard]] bool on_infiniband() const noexcept {
    return port() != nullptr && port()->link == verbcast::LinkType::infiniband;
  }
  /// Whether datagrams pass the kernel's routes and firewall. Hardware goes around both.
  [[nodiscard]] bool uses_ip_stack() const noexcept {
    return fabric == verbcast::FabricKind::udp || (port() != nullptr && device && device->soft);
  }
  /// The one that IPv4 groups are sent from. It may be null.
  [[nodiscard]] const verbcast::Prefix* ipv4() const noexcept {
    for (const verbcast::Prefix& each : interface.addresses) {
      if (each.address.is_ipv4()) return &each;
    }
    return nullptr;
  }
};

enum class Verdict : std::uint8_t { ok, skipped, warning, failed };

struct Cure {
  std::string advice{};
  std::string command{};  ///< For a root shell, where one command does it.
};

struct Finding {
  Verdict verdict = Verdict::ok;
  std::string detail{};
  Cure cure{};

  static Finding ok(std::string detail) { return {Verdict::ok, std::move(detail)}; }
  static Finding skipped(std::string why) { return {Verdict::skipped, std::move(why)}; }
  /// Multicast works, but not for every sender, size or rate.
  static Finding warning(std::string detail, Cure cure) {
    return {Verdict::warning, std::move(detail), std::move(cure)};
  }
  static Finding failed(std::string detail, Cure cure) {
    return {Verdict::failed, std::move(detail), std::move(cure)};
  }
};

}  // namespace cli::doctor
