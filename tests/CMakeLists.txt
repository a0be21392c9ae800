# For the files that CMake writes for a unity build.
configure_file(.clang-tidy .clang-tidy COPYONLY)

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(fake_rdma STATIC
  unit/fake_rdma/connection_manager.cpp
  unit/fake_rdma/device.cpp
  unit/fake_rdma/queues.cpp
)
target_include_directories(fake_rdma PUBLIC . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fake_rdma PUBLIC GTest::gtest)
target_compile_options(fake_rdma PRIVATE -O1)

# Needs no network and no device.
add_executable(unit_tests
  support/allocation_count.cpp
  unit/claims_test.cpp
  unit/discovery_test.cpp
  unit/devices_test.cpp
  unit/envelope_test.cpp
  unit/fake_sa.cpp
  unit/fragment_run_test.cpp
  unit/frame_test.cpp
  unit/group_test.cpp
  unit/infiniband_data_test.cpp
  unit/infiniband_join_test.cpp
  unit/infiniband_recovery_test.cpp
  unit/key_test.cpp
  unit/log_test.cpp
  unit/mailbox_test.cpp
  unit/on_fake_device.cpp
  unit/ping_test.cpp
  unit/relay_test.cpp
  unit/sa_test.cpp
  unit/service_thread_test.cpp
  unit/simulator_test.cpp
  unit/stream_allocation_test.cpp
  unit/stream_delivery_test.cpp
  unit/stream_faults_test.cpp
  unit/stream_rate_test.cpp
  unit/stream_rounds_test.cpp
  unit/stream_test.cpp
  unit/team_faults_test.cpp
  unit/team_test.cpp
  unit/transfer_wire_test.cpp
  unit/tree_test.cpp
)
target_include_directories(unit_tests PRIVATE .)
target_compile_definitions(unit_tests PRIVATE UNIT_DATA="${CMAKE_CURRENT_SOURCE_DIR}/unit")
target_link_libraries(unit_tests PRIVATE fake_rdma simulator verbcast_objects verbcast_transfer
                      GTest::gmock_main rapidcheck)
add_test(NAME unit COMMAND unit_tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES FAIL_REGULAR_EXPRESSION "SKIPPED;DISABLED")

# These use the public API on a real network. system/test_conformance.py gives them one.
add_library(conformance OBJECT
  conformance/buffers_test.cpp
  conformance/c_api_test.cpp
  conformance/c_stream_test.cpp
  conformance/datagram_test.cpp
  conformance/encrypted_stream_test.cpp
  conformance/fixture.cpp
  conformance/membership_test.cpp
  conformance/pinger_test.cpp
  conformance/process_test.cpp
  conformance/shm_test.cpp
  conformance/stream_members_test.cpp
  conformance/stream_test.cpp
  conformance/team_test.cpp
  conformance/udp_test.cpp
  conformance/verbs_test.cpp
  support/allocation_count.cpp
)
target_include_directories(conformance PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(conformance PUBLIC GTest::gmock_main ibverbs)
add_executable(conformance_tests)
target_link_libraries(conformance_tests PRIVATE conformance verbcast::verbcast)

# The same on a fake device.
add_library(fake_network OBJECT unit/fake_rdma/network.cpp)
target_link_libraries(fake_network PUBLIC fake_rdma)
add_executable(fake_conformance_tests)
target_link_libraries(fake_conformance_tests PRIVATE conformance fake_network verbcast_objects)
add_executable(fake_echo_peer conformance/echo_peer.cpp)
target_link_libraries(fake_echo_peer PRIVATE fake_network verbcast_objects)

add_subdirectory(mpi)
add_subdirectory(rdmacm)

add_executable(soak_member system/soak_member.cpp)
target_link_libraries(soak_member PRIVATE verbcast::verbcast)
add_executable(echo_peer conformance/echo_peer.cpp)
target_link_libraries(echo_peer PRIVATE verbcast::verbcast)
add_executable(line_sender system/line_sender.cpp)
target_link_libraries(line_sender PRIVATE verbcast::verbcast)
add_executable(sa_cycles system/sa_cycles.c)
target_link_libraries(sa_cycles PRIVATE verbcast::verbcast)
add_executable(team_rank system/team_rank.c)
target_link_libraries(team_rank PRIVATE verbcast::verbcast)

# Never built: it tells the linter how to read the sources of the `fuzz` preset.
file(GLOB fuzz_sources fuzz/*.cpp)
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(fuzz_sources PRIVATE verbcast_objects)
set_target_properties(fuzz_sources PROPERTIES UNITY_BUILD OFF)

# The tests' own speed does not matter, and the time to build them does.
foreach(suite unit_tests conformance)
  target_compile_options(${suite} PRIVATE -O0)
  target_precompile_headers(${suite} PRIVATE <gmock/gmock.h>)
endforeach()

add_library(stock_buffers MODULE support/stock_buffers.c)
set_target_properties(stock_buffers PROPERTIES C_VISIBILITY_PRESET default)
