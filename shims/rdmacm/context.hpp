// An open device.
#pragma once

#include <memory>

#include "device.hpp"

namespace standin {

/// The inline functions of verbs.h call through its two tables.
class Context : public verbs_context, public ForkStamp {
 public:
  explicit Context(Device& opened);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { session->closed = true; }

  static Context& of(ibv_context* handle) { return unwrap<Context>(verbs_get_ctx(&given(handle))); }

  Device& device;
  const std::shared_ptr<Session> session = std::make_shared<Session>();
};

// Each of these fills in the entries of the tables that its file serves.
void offer_queries(verbs_context& tables) noexcept;
void offer_data_path(verbs_context& tables) noexcept;
void offer_refusals(verbs_context& tables) noexcept;

}  // namespace standin
