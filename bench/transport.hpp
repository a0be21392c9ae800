// The ways of moving datagrams that are measured side by side.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <system_error>

namespace bench {

struct Setup {
  std::string source;        ///< The IPv4 address of eth0, or "local".
  std::string send_to;       ///< A group, or empty.
  std::string receive_from;  ///< Likewise.
  std::size_t size = 0;
  std::size_t batch = 1;
  bool spin = false;
};

/// How long a receiver that does not spin sleeps at most.
inline constexpr std::chrono::milliseconds nap{50};

class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Sends one batch, waiting for room.
  virtual void send() = 0;
  /// How many datagrams of the right size came.
  virtual std::size_t receive() = 0;
};

/// One sendto() or recvfrom() for each datagram.
std::unique_ptr<Transport> plain_udp(const Setup& setup);
/// UDP_SEGMENT and UDP_GRO, with no framing, no checksum of its own and no copy.
std::unique_ptr<Transport> segmented_udp(const Setup& setup);
/// A UD queue pair: chained sends from registered memory, one signal a chain, batched polling.
std::unique_ptr<Transport> bare_verbs(const Setup& setup);
/// One writer and one reader on a ring in shared memory, an index each, a message at a time.
std::unique_ptr<Transport> bare_ring(const Setup& setup);
/// For a round trip alone: a counter in a cache line for each direction, and no payload.
std::unique_ptr<Transport> bare_line(const Setup& setup);
/// verbcast's public API with its default options, and the send that copies.
std::unique_ptr<Transport> ours(const Setup& setup);

inline void require(bool success, const char* what) {
  if (!success) throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace bench
