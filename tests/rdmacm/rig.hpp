// The boilerplate of a multicast program, for the scenarios to share.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "transcript.hpp"

namespace probe {

/// Only a scenario that fails waits it out.
inline constexpr std::chrono::milliseconds patience{20'000};
inline constexpr const char* usual_group = "239.7.0.1";
inline constexpr const char* other_group = "239.7.0.2";

/// From the text of an IPv4 or IPv6 address.
class Address {
 public:
  explicit Address(const std::string& text, std::uint16_t port = 0);
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }

 private:
  sockaddr_storage storage_{};
};

std::string text_of(const ibv_gid& gid);
std::string text_of(const sockaddr* address);
ibv_gid gid_from(const std::string& address);
bool readable(int fd, std::chrono::milliseconds within = {});
void make_non_blocking(int fd);

/// Takes the next event and acknowledges it.
rdma_cm_event next_event(rdma_event_channel* channel);
std::string text_of(const rdma_cm_event& event);
/// Polls until there is one.
ibv_wc next_completion(ibv_cq* queue);
std::string text_of(const ibv_wc& completion);
ibv_qp_state state_of(ibv_qp* pair);
int move_to(ibv_qp* pair, ibv_qp_state state, int also = 0, std::uint32_t qkey = RDMA_UDP_QKEY);

/// An id with a channel of its own.
class Identifier {
 public:
  /// Bound to `source`, unless that is empty.
  explicit Identifier(const std::string& source = own_address(), rdma_port_space = RDMA_PS_UDP);
  Identifier(const Identifier&) = delete;
  Identifier& operator=(const Identifier&) = delete;
  ~Identifier();

  [[nodiscard]] rdma_cm_event event() const { return next_event(channel); }
  int start_join(const std::string& group, std::uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER);
  [[nodiscard]] int leave(const std::string& group) const {
    return rdma_leave_multicast(id, Address(group).get());
  }

  rdma_event_channel* channel;
  rdma_cm_id* id = nullptr;
};

/// Where a send goes.
struct Target {
  ibv_ah* handle = nullptr;
  std::uint32_t qpn = 0;
  std::uint32_t qkey = RDMA_UDP_QKEY;
};

/// A bound id with a queue pair, its two completion queues and registered memory.
class Station : public Identifier {
 public:
  static constexpr std::uint32_t slots = 63;
  static constexpr std::uint32_t slot_size = 2048;

  explicit Station(std::uint32_t creation_flags = 0, const std::string& source = own_address());
  ~Station();

  static ibv_qp_init_attr usual_attributes(ibv_cq* send_queue, ibv_cq* receive_queue);

  Target join(const std::string& group, std::uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER);
  /// To the queue pair of a station on this host.
  Target reach(const Station& other);
  /// The handle is destroyed with the station.
  Target keep(ibv_ah* handle, std::uint32_t qpn);

  /// Of the slot that comes after all those for receiving.
  ibv_sge outgoing(std::string_view text, std::uint32_t offset = 0);
  ibv_sge slot(std::uint64_t index, std::uint32_t size = slot_size, std::uint32_t offset = 0);
  char* bytes(std::uint64_t index) { return &memory[index * slot_size]; }

  [[nodiscard]] int post(std::uint64_t number, std::span<ibv_sge> entries) const;
  /// Posts so many whole slots, in rotation.
  void offer(unsigned count = 1);
  [[nodiscard]] int post(ibv_send_wr request) const;
  /// Returns once it has completed.
  ibv_wc send(const Target& target, std::string_view text);
  /// Waits for the next datagram.
  std::string hear();
  std::string payload_of(const ibv_wc& completion);

  std::vector<char> memory = std::vector<char>(std::size_t{slots + 1} * slot_size);
  ibv_comp_channel* notices;
  ibv_cq* sends;
  ibv_cq* receives;
  ibv_mr* region;
  ibv_qp* pair = nullptr;
  rdma_ud_param joined{};  // Of the last join.

 private:
  std::vector<std::string> groups_;
  std::vector<ibv_ah*> handles_;
  unsigned offered_ = 0;
};

/// A signalled send of `entries`.
ibv_send_wr request_for(const Target& target, std::span<ibv_sge> entries, std::uint64_t number = 0);
ibv_ah_attr path_to(const ibv_gid& destination, ibv_context* device,
                    const std::string& source = own_address());

}  // namespace probe
