// The least that shared memory needs. The receiving side makes each file, and the sender removes
// it.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>

#include "transport.hpp"

namespace bench {
namespace {

struct Shared {
  static constexpr std::size_t slots = 4096;
  using Slot = std::array<char, 64>;

  alignas(128) std::atomic<std::uint64_t> written;
  alignas(128) std::atomic<std::uint64_t> read;
  alignas(128) std::array<Slot, slots> ring;
};

/// The follower starts first. In a round trip, `read` is the line back.
Shared& share(bool leads) {
  const std::string name = "/datagram_bench-" + std::to_string(getsid(0));
  const int fd = shm_open(name.c_str(), leads ? O_RDWR : O_RDWR | O_CREAT | O_TRUNC, 0600);
  require(fd >= 0 && ftruncate(fd, sizeof(Shared)) == 0, "shm_open");
  void* const memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(memory != MAP_FAILED && close(fd) == 0 && (!leads || shm_unlink(name.c_str()) == 0),
          "mmap");
  return *static_cast<Shared*>(memory);
}

/// Each side looks at the other's index only when it has run out.
class BareRing final : public Transport {
 public:
  explicit BareRing(const Setup& setup)
      : shared_(share(!setup.send_to.empty())), batch_(setup.batch) {}

  void send() override {
    for (std::size_t i = 0; i < batch_; ++i) {
      while (own_ - other_ == Shared::slots) other_ = shared_.read.load(std::memory_order_acquire);
      shared_.ring[own_ % Shared::slots] = message_;
      shared_.written.store(++own_, std::memory_order_release);
    }
  }

  std::size_t receive() override {
    other_ = shared_.written.load(std::memory_order_acquire);
    const std::size_t count = other_ - own_;
    while (own_ < other_) {
      message_ = shared_.ring[own_ % Shared::slots];
      shared_.read.store(++own_, std::memory_order_release);
    }
    return count;
  }

 private:
  Shared& shared_;
  std::size_t batch_;
  Shared::Slot message_{};
  std::uint64_t own_ = 0;
  std::uint64_t other_ = 0;
};

class BareLine final : public Transport {
 public:
  explicit BareLine(const Setup& setup)
      : BareLine(share(setup.send_to < setup.receive_from), setup.send_to < setup.receive_from) {}

  void send() override { out_.store(++sent_, std::memory_order_release); }
  std::size_t receive() override {
    const std::uint64_t before = seen_;
    seen_ = in_.load(std::memory_order_acquire);
    return seen_ - before;
  }

 private:
  BareLine(Shared& shared, bool leads)
      : out_(leads ? shared.written : shared.read), in_(leads ? shared.read : shared.written) {}

  std::atomic<std::uint64_t>& out_;
  std::atomic<std::uint64_t>& in_;
  std::uint64_t sent_ = 0;
  std::uint64_t seen_ = 0;
};

}  // namespace

std::unique_ptr<Transport> bare_ring(const Setup& setup) {
  return std::make_unique<BareRing>(setup);
}
std::unique_ptr<Transport> bare_line(const Setup& setup) {
  return std::make_unique<BareLine>(setup);
}

}  // namespace bench
