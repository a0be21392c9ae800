// The one door to the private members of the public handles.
#pragma once

#include <algorithm>
#include <memory>

#include <verbcast/endpoint.hpp>

#include "base/bytes.hpp"

namespace verbcast::detail {

struct Access {
  static Endpoint make_endpoint(std::shared_ptr<Core> core) noexcept {
    return Endpoint(std::move(core));
  }
  static Core* core(const Endpoint& endpoint) noexcept { return endpoint.core_.get(); }
  static auto& state(auto& handle) noexcept { return handle.state_; }
  static Lease& lease(Loan& loan) noexcept { return loan.lease_; }

  static Loan make_loan(Lease lease, std::span<std::byte> buffer) noexcept {
    Loan loan;
    loan.lease_ = std::move(lease);
    loan.buffer_ = buffer;
    return loan;
  }

  /// With an empty lease, the payload is copied.
  static Retained make_retained(Lease lease, Bytes payload) {
    Retained retained;
    if (lease.pool() == nullptr) {
      retained.copy_ = std::make_unique_for_overwrite<std::byte[]>(payload.size());
      append(retained.copy_.get(), payload);
      payload = {retained.copy_.get(), payload.size()};
    }
    retained.lease_ = std::move(lease);
    retained.payload_ = payload;
    return retained;
  }
};

}  // namespace verbcast::detail
