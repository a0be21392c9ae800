// What the verbs calls ask of a queue pair of either type.
#pragma once

#include "abi.hpp"
#include "boundary.hpp"

namespace standin {

class AnyPair : public ibv_qp, public ForkStamp {
 public:
  AnyPair() : ibv_qp{} {}
  AnyPair(const AnyPair&) = delete;
  AnyPair& operator=(const AnyPair&) = delete;
  virtual ~AnyPair() = default;

  /// Leaves its groups, waits until its events are acknowledged, and frees it.
  virtual void destroy() = 0;
  virtual void modify(const ibv_qp_attr& change, unsigned mask) = 0;
  virtual void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) = 0;
  // If these throw, `next` is the request at fault, and those before it are posted.
  virtual void post_send(ibv_send_wr*& next) = 0;
  virtual void post_receive(ibv_recv_wr*& next) = 0;
};

}  // namespace standin
