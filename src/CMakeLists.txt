find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
pkg_check_modules(mnl REQUIRED IMPORTED_TARGET GLOBAL libmnl)
# Only the headers of these: xxHash is inlined, and rdma-core is loaded on first use.
pkg_check_modules(headers REQUIRED libxxhash libibverbs librdmacm libibumad)

# Tests link these objects to reach what the shared library hides.
add_library(verbcast_objects OBJECT
  base/address.cpp
  base/environment.cpp
  base/errors.cpp
  base/fork.cpp
  base/group.cpp
  base/json_object.cpp
  base/mgid.cpp
  base/poller.cpp
  base/rdma_core.cpp
  base/slot_pool.cpp
  base/socket_address.cpp
  base/text.cpp
  discovery/netlink.cpp
  discovery/port_match.cpp
  discovery/rdma_ports.cpp
  discovery/topology.cpp
  sa/agent.cpp
  sa/assigner.cpp
  sa/client.cpp
  sa/exchange.cpp
  sa/groups.cpp
  sa/join.cpp
  sa/keeper.cpp
  sa/ledger.cpp
  sa/listing.cpp
  sa/mad.cpp
  sa/port.cpp
  sa/protocol.cpp
  fabric/fabric.cpp
  fabric/ip_memberships.cpp
  fabric/shm/directory.cpp
  fabric/shm/line.cpp
  fabric/shm/memory.cpp
  fabric/shm/receiver.cpp
  fabric/shm/ring.cpp
  fabric/shm/sender.cpp
  fabric/shm/shm_fabric.cpp
  fabric/shm/table_file.cpp
  fabric/udp/icrc.cpp
  fabric/udp/receiver.cpp
  fabric/udp/replies.cpp
  fabric/udp/sender.cpp
  fabric/udp/sockets.cpp
  fabric/udp/udp_fabric.cpp
  fabric/verbs/administrator.cpp
  fabric/verbs/attachment.cpp
  fabric/verbs/completion_queue.cpp
  fabric/verbs/connection_manager.cpp
  fabric/verbs/device.cpp
  fabric/verbs/peer_book.cpp
  fabric/verbs/queue_pair.cpp
  fabric/verbs/receive_queue.cpp
  fabric/verbs/removal_watch.cpp
  fabric/verbs/send_queue.cpp
  fabric/verbs/verbs_fabric.cpp
  fabric/verbs/verbs_link.cpp
  endpoint/claim_packet.cpp
  endpoint/claim_protocol.cpp
  endpoint/control_channel.cpp
  endpoint/control_client.cpp
  endpoint/core.cpp
  endpoint/endpoint.cpp
  endpoint/inbox.cpp
  endpoint/membership.cpp
  endpoint/parts.cpp
  endpoint/ping_packet.cpp
  endpoint/pinger.cpp
  endpoint/region.cpp
  endpoint/reporter.cpp
  endpoint/roster.cpp
  endpoint/roster_recovery.cpp
  endpoint/service_thread.cpp
  endpoint/settings.cpp
  endpoint/transmitter.cpp
  endpoint/uplink.cpp
  stream/assembler.cpp
  stream/audience.cpp
  stream/congestion.cpp
  stream/control.cpp
  stream/driver.cpp
  stream/follower.cpp
  stream/group_sink.cpp
  stream/packet.cpp
  stream/parity.cpp
  stream/receive_window.cpp
  stream/receiver_protocol.cpp
  stream/repair_plan.cpp
  stream/roll_call.cpp
  stream/send_window.cpp
  stream/sender_driver.cpp
  stream/sender_feedback.cpp
  stream/sender_transmit.cpp
  stream/stream_receiver.cpp
  stream/stream_sender.cpp
  team/collective.cpp
  team/formation.cpp
  team/mailbox.cpp
  team/notice.cpp
  team/remote_rank.cpp
  team/team.cpp
  team/team_driver.cpp
  team/team_protocol.cpp
  c/addresses.cpp
  c/boundary.cpp
  c/datagrams.cpp
  c/endpoint.cpp
  c/sa.cpp
  c/streams.cpp
  c/teams.cpp
  c/verbs.cpp
)
set_target_properties(verbcast_objects PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD_MODE GROUP)
# A unity build takes a folder at a time, so a new file cannot make names clash in other folders.
get_target_property(sources verbcast_objects SOURCES)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  string(REPLACE / _ group ${folder})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
target_compile_options(verbcast_objects PRIVATE -fno-semantic-interposition)
target_compile_definitions(verbcast_objects PRIVATE VERBCAST_VERSION="${PROJECT_VERSION}")
target_include_directories(verbcast_objects
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(verbcast_objects
  PUBLIC fmt::fmt-header-only PkgConfig::isal PkgConfig::mnl Threads::Threads ${CMAKE_DL_LIBS})

# For the command, which otherwise sees only the public API.
add_library(verbcast_environment STATIC base/environment.cpp base/text.cpp)
target_include_directories(verbcast_environment
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(verbcast_environment PRIVATE fmt::fmt)

include(Libraries.cmake)
