# Built by the `fuzz` preset alone, from only those sources that do no I/O.
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

set(sources
  base/address.cpp
  base/errors.cpp
  base/fork.cpp
  base/group.cpp
  base/mgid.cpp
  base/slot_pool.cpp
  base/text.cpp
  endpoint/claim_packet.cpp
  endpoint/claim_protocol.cpp
  endpoint/ping_packet.cpp
  fabric/udp/icrc.cpp
  sa/assigner.cpp
  sa/exchange.cpp
  sa/groups.cpp
  sa/join.cpp
  sa/keeper.cpp
  sa/listing.cpp
  sa/mad.cpp
  sa/protocol.cpp
  stream/assembler.cpp
  stream/audience.cpp
  stream/congestion.cpp
  stream/control.cpp
  stream/follower.cpp
  stream/packet.cpp
  stream/parity.cpp
  stream/receive_window.cpp
  stream/receiver_protocol.cpp
  stream/repair_plan.cpp
  stream/roll_call.cpp
  stream/send_window.cpp
  stream/sender_feedback.cpp
  stream/sender_transmit.cpp
  team/collective.cpp
  team/mailbox.cpp
  team/notice.cpp
  team/remote_rank.cpp
  team/team_protocol.cpp
)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(fuzzed STATIC ${sources} stream_rig.cpp)
target_include_directories(fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzzed PUBLIC fmt::fmt PkgConfig::isal)
# For tools/fuzz_coverage.sh.
target_compile_options(fuzzed PUBLIC -fprofile-instr-generate -fcoverage-mapping)
target_link_options(fuzzed PUBLIC -fprofile-instr-generate)
target_precompile_headers(fuzzed PRIVATE <map> <random> <fmt/core.h> <verbcast/stream.hpp>)

foreach(parser claims frame ping sa stream_receiver stream_sender team)
  add_executable(fuzz_${parser} ${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE fuzzed)
  target_precompile_headers(fuzz_${parser} REUSE_FROM fuzzed)
endforeach()
