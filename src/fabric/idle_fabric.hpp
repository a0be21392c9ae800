#pragma once

#include "fabric/fabric.hpp"

namespace verbcast::detail {

/// A fabric that carries nothing.
class IdleFabric : public Fabric {
 public:
  /// `refusal` is what sends say.
  IdleFabric(std::uint32_t max_payload, Status refusal) noexcept
      : max_payload_(max_payload), refusal_(refusal) {}

  [[nodiscard]] Gid mgid_of(const Group& group) const noexcept override {
    return group.address().gid;
  }
  std::unique_ptr<GroupJoin> join(const Group& /*group*/, Role /*role*/) override {
    throw Error(refusal_, SendResult{.status = refusal_}.message());
  }
  [[nodiscard]] int progress_fd() const noexcept override { return -1; }
  void progress(std::vector<GroupJoin*>& /*changed*/) override {}
  void set_qkey(QKey /*qkey*/) override {}

  std::size_t receive(std::span<Packet> /*packets*/) noexcept override { return 0; }
  [[nodiscard]] SlotPool* receive_pool() noexcept override { return nullptr; }
  [[nodiscard]] int receive_fd() const noexcept override { return -1; }
  bool arm_receive() noexcept override { return true; }

  [[nodiscard]] std::uint32_t max_payload() const noexcept override { return max_payload_; }
  [[nodiscard]] PayloadLimits limits_to(const Peer& /*peer*/) const noexcept override {
    return {max_payload_, max_payload_};
  }
  SendResult send_to(const Peer& /*peer*/, std::span<const Message> /*batch*/) noexcept override {
    return {.status = refusal_};
  }
  std::unique_ptr<Registration> register_memory(Bytes /*memory*/) override { return nullptr; }
  [[nodiscard]] std::uint64_t send_mark() const noexcept override { return 0; }
  std::uint64_t completed_mark() noexcept override { return 0; }
  bool has_room() noexcept override { return true; }
  bool drained() noexcept override { return true; }
  [[nodiscard]] int send_fd() const noexcept override { return -1; }
  void arm_send(bool /*wanted*/) noexcept override {}
  [[nodiscard]] Counters counters() const noexcept override { return {}; }

 private:
  std::uint32_t max_payload_;
  Status refusal_;
};

}  // namespace verbcast::detail
