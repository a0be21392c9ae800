// Protection domains, and what lives in them besides queue pairs.
#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "context.hpp"

namespace standin {

class Region;

class Domain : public ibv_pd, public ForkStamp, public Shared {
 public:
  explicit Domain(Context& owner)
      : ibv_pd{&owner.context, 0}, device(owner.device), session(owner.session) {}

  Device& device;
  const std::shared_ptr<Session> session;

 private:
  friend Region;
  friend class KeyCheck;
  std::shared_mutex mutex_;
  std::unordered_map<std::uint32_t, const Region*> regions_;
};

/// Nothing is pinned: a region is only the right to name its bytes by its key.
class Region : public ibv_mr, public ForkStamp {
 public:
  /// Scatter entries call the first byte `iova`.
  Region(Domain& domain, void* start, std::size_t size, std::uint64_t iova, unsigned access);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

 private:
  friend class KeyCheck;
  Use<Domain> domain_;
  std::uint64_t iova_;
  bool writable_;
};

/// Checks the scatter entries of one batch. While it lives, no region of the domain goes away.
class KeyCheck {
 public:
  enum class Access : std::uint8_t { read, write };

  KeyCheck(Domain& domain, Access access)
      : domain_(domain), lock_(domain.mutex_), access_(access) {}

  /// Where the entry's bytes are, or null if its key does not cover them.
  std::byte* locate(const ibv_sge& entry) noexcept {
    if ((last_ == nullptr || entry.lkey != last_->lkey) && !find(entry.lkey)) return nullptr;
    const std::uint64_t offset = entry.addr - last_->iova_;
    if (offset > last_->length || entry.length > last_->length - offset) return nullptr;
    return static_cast<std::byte*>(last_->addr) + offset;
  }

 private:
  bool find(std::uint32_t key) noexcept;

  Domain& domain_;
  std::shared_lock<std::shared_mutex> lock_;
  Access access_;
  const Region* last_ = nullptr;
};

class AddressHandle : public ibv_ah, public ForkStamp {
 public:
  AddressHandle(Domain& domain, const ibv_ah_attr& attributes);

  IpAddress source;
  IpAddress destination;
  std::uint8_t hop_limit;
  std::uint8_t traffic_class;

 private:
  Use<Domain> domain_;
};

}  // namespace standin
