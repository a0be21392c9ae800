// Three ways to spare a copy: loaned send buffers, retained receive buffers, and regions.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <verbcast/export.h>
#include <verbcast/datagram.hpp>

namespace verbcast {

namespace detail {

struct Access;
struct RegionState;
class SlotPool;

/// Keeps one buffer of a pool from being reused, and the pool from being freed.
class VERBCAST_API Lease {
 public:
  Lease() = default;
  Lease(std::shared_ptr<SlotPool> pool, std::uint32_t slot) noexcept;
  Lease(Lease&& other) noexcept = default;
  Lease& operator=(Lease&& other) noexcept;
  ~Lease();

  [[nodiscard]] const SlotPool* pool() const noexcept { return pool_.get(); }

 private:
  std::shared_ptr<SlotPool> pool_;
  std::uint32_t slot_ = 0;
};

}  // namespace detail

/// A send buffer from Endpoint::loan(), to fill in place and give to Membership::send(). Any thread
/// may fill or destroy it. It stays writable after its endpoint has gone. A forked child may only
/// destroy it.
class Loan {
 public:
  Loan() = default;

  /// False if no buffer was free, and once it has been sent.
  explicit operator bool() const noexcept { return lease_.pool() != nullptr; }
  /// Room for the endpoint's largest payload as of its first loan; the MTU may have grown since.
  [[nodiscard]] std::span<std::byte> buffer() const noexcept {
    return *this ? buffer_ : std::span<std::byte>{};
  }

  std::size_t size = 0;  ///< How much of the buffer to send.
  std::optional<std::uint32_t> immediate;

 private:
  friend detail::Access;
  detail::Lease lease_;
  std::span<std::byte> buffer_;
};

/// A received payload, kept by Endpoint::retain(). Any thread may read or destroy it. It stays
/// readable after its endpoint has gone. A forked child may only destroy it.
class Retained {
 public:
  Retained() = default;

  [[nodiscard]] Bytes payload() const noexcept {
    return lease_.pool() != nullptr || copy_ ? payload_ : Bytes{};
  }

 private:
  friend detail::Access;
  detail::Lease lease_;
  std::unique_ptr<std::byte[]> copy_;
  Bytes payload_;
};

/// The caller's own memory, from Endpoint::register_memory(), which a device reads in place. Its
/// datagrams complete in the order of sending, and their bytes must not change until then. Once the
/// endpoint has gone, all of them count as complete.
class VERBCAST_API Region {
 public:
  Region() noexcept;
  Region(Region&& other) noexcept;
  Region& operator=(Region&& other) noexcept;
  /// Waits until the local device has let go of the memory; for a second at most.
  ~Region();

  /// Identifies this region in `completed` events.
  [[nodiscard]] std::uint64_t id() const noexcept;
  /// How many datagrams were sent with this region.
  [[nodiscard]] std::uint64_t sent() const noexcept;
  /// How many of them are complete. Never blocks.
  [[nodiscard]] std::uint64_t completed() const noexcept;
  /// Blocks until all are complete, or returns false at the timeout.
  bool wait(std::chrono::nanoseconds timeout);

 private:
  friend detail::Access;
  std::unique_ptr<detail::RegionState> state_;
};

}  // namespace verbcast
