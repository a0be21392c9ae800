// An InfiniBand endpoint's way to the subnet administrator, for the joins that librdmacm cannot
// make. The umad device is opened by the first of them, since it usually needs root.
#pragma once

#include <functional>
#include <memory>

#include <verbcast/options.hpp>

#include "runtime/poller.hpp"
#include "sa/join.hpp"

namespace verbcast::detail {

namespace sa {
class Agent;
}

class Administrator {
 public:
  /// Destroying a Hold leaves its group, and must come before the administrator's own end.
  using Hold = std::unique_ptr<sa::Join, std::function<void(sa::Join*)>>;
  /// Called only from progress().
  using Observer = std::function<void(EventKind, const sa::Join&)>;

  /// `poller` is readable when progress() has work.
  Administrator(RdmaPort port, Poller& poller);
  Administrator(const Administrator&) = delete;
  Administrator& operator=(const Administrator&) = delete;
  /// Waits up to a second for the SA to confirm the leaves.
  ~Administrator();

  /// `open` says whether librdmacm's members make it an open group; see KernelJoin. Throws Error.
  Hold join(const Group& group, Role role, bool open, Observer observer);
  void progress();
  /// The destructor will not wait. What it fails to leave is reclaimed as if the process had been
  /// killed.
  void abort() noexcept;

 private:
  RdmaPort port_;
  Poller& poller_;
  std::unique_ptr<sa::Agent> agent_;
};

}  // namespace verbcast::detail
