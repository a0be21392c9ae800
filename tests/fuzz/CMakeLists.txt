# Built by the `fuzz` preset alone, from only those sources that do no I/O.
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

include(${PROJECT_SOURCE_DIR}/src/Protocols.cmake)
set(sources
  base/address.cpp
  base/environment.cpp
  base/errors.cpp
  base/group.cpp
  base/group_sender.cpp
  base/mgid.cpp
  base/text.cpp
  runtime/fork.cpp
  runtime/log.cpp
  runtime/slot_pool.cpp
  sa/assigner.cpp
  sa/exchange.cpp
  sa/group_reconciler.cpp
  sa/groups.cpp
  sa/join.cpp
  sa/listing.cpp
  sa/mad.cpp
  sa/protocol.cpp
  fabric/udp/icrc.cpp
  control/claim_packet.cpp
  control/claim_protocol.cpp
  control/ping_packet.cpp
  ${envelope_sources}
  transfer/wire/manifest.cpp
  transfer/wire/messages.cpp
  transfer/wire/piece.cpp
  ${protocol_sources}
)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(fuzzed STATIC ${sources} stream_rig.cpp)
unify_by_layer(fuzzed)
target_include_directories(fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzzed PUBLIC fmt::fmt-header-only PkgConfig::isal xxhash ${CMAKE_DL_LIBS})
# For tools/fuzz_coverage.sh.
target_compile_options(fuzzed PUBLIC -fprofile-instr-generate -fcoverage-mapping)
target_link_options(fuzzed PUBLIC -fprofile-instr-generate)
target_precompile_headers(fuzzed PRIVATE <map> <random> <fmt/core.h> <verbcast/stream.hpp>)

foreach(parser claims envelope frame manifest ping sa stream_receiver stream_sender team)
  add_executable(fuzz_${parser} ${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE fuzzed)
  target_precompile_headers(fuzz_${parser} REUSE_FROM fuzzed)
endforeach()
