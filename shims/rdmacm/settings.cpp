#include "settings.hpp"

#include <limits>

#include <fmt/core.h>

#include <verbcast/error.hpp>

#include "base/environment.hpp"
#include "base/rdma_core.hpp"

namespace standin {
namespace {

namespace environment = verbcast::detail::environment;

template <typename Number>
void read_positive(const char* name, Number& target,
                   Number most = std::numeric_limits<Number>::max()) {
  if (const auto value = environment::number(name, 1, static_cast<std::uint32_t>(most)))
    target = static_cast<Number>(*value);
}

verbcast::EndpointOptions read_environment() {
  verbcast::detail::forgo_rdma_core();
  // Progress stays automatic. With manual progress every endpoint's descriptor would lead to the
  // control group's socket, and the kernel allows an epoll only ten paths that deep.
  verbcast::EndpointOptions options{
      .interface = std::string(environment::text("VERBCAST_INTERFACE")),
      .fabric = verbcast::FabricKind::udp};
  read_positive("VERBCAST_RDMA_UDP_PORT", options.udp_port);
  read_positive("VERBCAST_RDMA_HOP_LIMIT", options.hop_limit);
  auto claim_ms = options.claim_time.count();
  read_positive<decltype(claim_ms)>("VERBCAST_RDMA_CLAIM_MS", claim_ms, 60'000);
  options.claim_time = std::chrono::milliseconds(claim_ms);
  try {
    if (const std::string_view range = environment::text("VERBCAST_RDMA_RANGE"); !range.empty())
      options.range = verbcast::Prefix::parse(range);
  } catch (const verbcast::Error& error) {
    throw verbcast::Error(error.status(), fmt::format("VERBCAST_RDMA_RANGE: {}", error.what()));
  }
  return options;
}

}  // namespace

const verbcast::EndpointOptions& settings() {
  static const auto& kept = *new verbcast::EndpointOptions(read_environment());
  return kept;
}

}  // namespace standin
