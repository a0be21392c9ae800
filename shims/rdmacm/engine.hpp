// The thread that does what a device and its driver do while the program is elsewhere: it fills
// posted buffers and raises events.
#pragma once

#include <cstdint>
#include <memory>

namespace standin {

class Served {
 public:
  /// `soon`: in a millisecond, whether or not a Watch fires.
  enum class Again : std::uint8_t { when_ready, soon };

  /// Runs on the engine's thread, which holds no lock. It may still run after the last Watch has
  /// gone.
  virtual Again serve() = 0;

 protected:
  Served() = default;
  ~Served() = default;
};

class Engine;

/// Has `client` served once when `fd` is readable, and once more after each renew(). The first
/// Watch starts the thread.
class Watch {
 public:
  Watch(int fd, std::weak_ptr<Served> client);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void renew() const noexcept;

 private:
  Engine& engine_;
  int fd_;
};

}  // namespace standin
