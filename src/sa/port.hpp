// An InfiniBand port's channel to the subnet administrator, through libibumad.
#pragma once

#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "runtime/fork.hpp"
#include "sa/mad.hpp"

namespace verbcast::detail {
struct Umad;
}

namespace verbcast::detail::sa {

/// The port that SaOptions::interface means. Throws Error.
RdmaPort find_port(std::string_view name);

class Port {
 public:
  /// Throws Error.
  explicit Port(RdmaPort port);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  [[nodiscard]] const RdmaPort& description() const noexcept { return port_; }
  /// Throws Error unless the port is in that partition.
  void require_partition(PKey pkey);
  /// Reads again where the SA is, since another subnet manager may have taken over.
  void refresh();

  /// The kernel passes on a reply only for `patience`. A MAD that it refuses counts as lost.
  void send(const Mad& mad, Duration patience) noexcept;
  /// Empty if nothing waits; valid until the next call. Throws Error if the device has gone.
  std::optional<Bytes> receive();
  /// Sleeps until something waits, or for about that long.
  void wait(Duration timeout) noexcept;
  /// -1 under ibsim, whose descriptor is one that only libibumad can wait on.
  [[nodiscard]] int fd() const noexcept { return fd_.fd(); }

 private:
  const Umad& umad_;
  RdmaPort port_;
  std::vector<PKey> pkeys_;
  std::uint16_t sm_lid_ = 0;
  std::uint8_t sm_level_ = 0;
  int id_ = -1;
  int agent_ = -1;
  CloseInChild fd_;
  std::vector<std::uint64_t> buffer_;  // Of words, for the header's alignment.
};

}  // namespace verbcast::detail::sa
