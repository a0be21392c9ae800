#include "settings.hpp"

#include <charconv>
#include <cstdlib>
#include <limits>

#include <fmt/core.h>

#include <verbcast/error.hpp>

#include "base/rdma_core.hpp"

namespace standin {
namespace {

std::string_view environment(const char* name) {
  const char* const value = secure_getenv(name);
  return value == nullptr ? std::string_view() : value;
}

template <typename Number>
void read_positive(const char* name, Number& target,
                   Number most = std::numeric_limits<Number>::max()) {
  const std::string_view text = environment(name);
  if (text.empty()) return;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), target);
  if (error == std::errc{} && end == text.end() && target > 0 && target <= most) return;
  throw verbcast::Error(
      verbcast::Status::invalid_argument,
      fmt::format("{} takes a number from 1 to {}, not '{:.40}'", name, +most, text));
}

verbcast::EndpointOptions read_environment() {
  verbcast::detail::forgo_rdma_core();
  // Progress stays automatic. With manual progress every endpoint's descriptor would lead to the
  // control group's socket, and the kernel allows an epoll only ten paths that deep.
  verbcast::EndpointOptions options{.interface = std::string(environment("VERBCAST_INTERFACE")),
                                    .fabric = verbcast::FabricKind::udp};
  read_positive("VERBCAST_RDMA_UDP_PORT", options.udp_port);
  read_positive("VERBCAST_RDMA_HOP_LIMIT", options.hop_limit);
  auto claim_ms = options.claim_time.count();
  read_positive<decltype(claim_ms)>("VERBCAST_RDMA_CLAIM_MS", claim_ms, 60'000);
  options.claim_time = std::chrono::milliseconds(claim_ms);
  try {
    if (const std::string_view range = environment("VERBCAST_RDMA_RANGE"); !range.empty())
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
