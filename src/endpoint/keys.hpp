#pragma once

#include <optional>

#include "link/uplink.hpp"

namespace verbcast::detail {

/// An endpoint has one queue pair, so all its groups must share one Q_Key and one partition. Unless
/// the user gives the Q_Key, the first join chooses it.
class EndpointKeys {
 public:
  EndpointKeys(Uplink& uplink, std::optional<QKey> given);

  [[nodiscard]] std::optional<QKey> qkey() const noexcept { return qkey_; }
  [[nodiscard]] PKey pkey() const noexcept;

  /// Throws Error if `group` names another partition.
  void check_pkey(const Group& group) const;
  /// Takes `qkey` if there is none yet. If there is another, throws an Error that ends in `cure`.
  void adopt_qkey(QKey qkey, const Group& group, const char* cure);
  void replace_qkey(QKey qkey);
  /// Gives the Q_Key to a fabric that may be new. Throws Error.
  void apply_qkey();
  /// A join has succeeded, so the Q_Key stays.
  void confirm_qkey() noexcept { confirmed_ = true; }
  /// The last member has gone. A Q_Key that only failed joins have asked for is dropped.
  void drop_unconfirmed_qkey() noexcept {
    if (!confirmed_) qkey_.reset();
  }

 private:
  Uplink& uplink_;
  std::optional<QKey> qkey_;
  bool confirmed_;
};

}  // namespace verbcast::detail
