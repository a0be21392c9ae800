// What the tests of the C API share.
#pragma once

#include <verbcast/verbcast.h>

#include <memory>

#include "conformance/fixture.hpp"

namespace verbcast::test {

inline constexpr std::int64_t c_patience = VERBCAST_MILLISECONDS(patience.count() * 1000);

using CEndpoint = std::unique_ptr<verbcast_endpoint, decltype(&verbcast_endpoint_close)>;
using CMembership = std::unique_ptr<verbcast_membership, decltype(&verbcast_leave)>;

template <typename Struct>
Struct sized() {
  Struct value{};
  value.size = sizeof value;
  return value;
}

inline int ok(int result) {
  if (result < 0) throw std::runtime_error(verbcast_last_error());
  return result;
}

inline CEndpoint c_open(const verbcast_endpoint_options* options = nullptr,
                        decltype(&verbcast_endpoint_open) how = verbcast_endpoint_open) {
  verbcast_endpoint* endpoint = nullptr;
  ok(how(options, &endpoint));
  return {endpoint, verbcast_endpoint_close};
}

inline CMembership c_joined(const CEndpoint& endpoint, const char* text,
                            const verbcast_join_options* options = nullptr) {
  verbcast_membership* member = nullptr;
  ok(verbcast_join(endpoint.get(), text, options, &member));
  CMembership owned(member, verbcast_leave);
  ok(verbcast_membership_wait(member, c_patience));
  return owned;
}

/// Expects `result` to be `code`, and the message to have `words`.
inline void expect_failure(int result, verbcast_status code, const char* words) {
  EXPECT_EQ(result, code) << words;
  EXPECT_THAT(verbcast_last_error(), testing::HasSubstr(words));
}

}  // namespace verbcast::test
