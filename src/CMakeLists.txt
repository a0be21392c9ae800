find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
pkg_check_modules(mnl REQUIRED IMPORTED_TARGET GLOBAL libmnl)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
# Only the headers of these, since they are loaded on first use.
pkg_check_modules(headers REQUIRED libibverbs librdmacm libibumad libcrypto>=3)

include(Protocols.cmake)

# Tests link these objects to reach what the shared library hides.
add_library(verbcast_objects OBJECT
  base/address.cpp
  base/environment.cpp
  base/errors.cpp
  base/group.cpp
  base/group_sender.cpp
  base/mgid.cpp
  base/rdma_core.cpp
  base/socket_address.cpp
  base/sysfs.cpp
  base/text.cpp
  runtime/fork.cpp
  runtime/log.cpp
  runtime/poller.cpp
  runtime/service_thread.cpp
  runtime/slot_pool.cpp
  stat/server.cpp
  stat/snapshot.cpp
  discovery/device_drops.cpp
  discovery/kernel_device.cpp
  discovery/netlink.cpp
  discovery/port_match.cpp
  discovery/rdma_ports.cpp
  discovery/topology.cpp
  sa/agent.cpp
  sa/assigner.cpp
  sa/client.cpp
  sa/exchange.cpp
  sa/group_reconciler.cpp
  sa/groups.cpp
  sa/join.cpp
  sa/ledger.cpp
  sa/listing.cpp
  sa/mad.cpp
  sa/port.cpp
  sa/protocol.cpp
  fabric/fabric.cpp
  fabric/ip_memberships.cpp
  fabric/shm/connection.cpp
  fabric/shm/directory.cpp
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
  fabric/verbs/device_watch.cpp
  fabric/verbs/kernel_join.cpp
  fabric/verbs/peer_book.cpp
  fabric/verbs/port_roles.cpp
  fabric/verbs/queue_pair.cpp
  fabric/verbs/receive_queue.cpp
  fabric/verbs/send_queue.cpp
  fabric/verbs/verbs_fabric.cpp
  fabric/verbs/verbs_join.cpp
  link/settings.cpp
  link/uplink.cpp
  control/channel.cpp
  control/claim_packet.cpp
  control/claim_protocol.cpp
  control/client.cpp
  control/ping_packet.cpp
  control/relay.cpp
  endpoint/core.cpp
  endpoint/endpoint.cpp
  endpoint/internal.cpp
  endpoint/keys.cpp
  endpoint/membership.cpp
  endpoint/membership_table.cpp
  endpoint/open_endpoint.cpp
  endpoint/pinger.cpp
  endpoint/receive_path.cpp
  endpoint/region.cpp
  endpoint/send_path.cpp
  endpoint/subscription_table.cpp
  ${envelope_sources}
  driver/driver.cpp
  driver/endpoint_port.cpp
  driver/reply_groups.cpp
  driver/via.cpp
  ${protocol_sources}
  stream/sender_driver.cpp
  stream/stream_receiver.cpp
  stream/stream_sender.cpp
  team/formation.cpp
  team/lifelines.cpp
  team/team.cpp
  team/team_driver.cpp
  c/addresses.cpp
  c/boundary.cpp
  c/datagrams.cpp
  c/endpoint.cpp
  c/key.cpp
  c/log.cpp
  c/sa.cpp
  c/streams.cpp
  c/teams.cpp
  c/verbs.cpp
)
set_target_properties(verbcast_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
unify_by_layer(verbcast_objects)
target_compile_options(verbcast_objects PRIVATE -fno-semantic-interposition)
target_compile_definitions(verbcast_objects PRIVATE VERBCAST_VERSION="${PROJECT_VERSION}")
target_include_directories(verbcast_objects
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(verbcast_objects SYSTEM PRIVATE ${headers_INCLUDE_DIRS})
target_link_libraries(verbcast_objects
  PUBLIC fmt::fmt-header-only PkgConfig::isal PkgConfig::mnl Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)

# For the command, which otherwise sees only the public API.
add_library(verbcast_environment STATIC base/environment.cpp base/socket_address.cpp base/sysfs.cpp
  base/text.cpp discovery/device_drops.cpp discovery/kernel_device.cpp)
target_include_directories(verbcast_environment
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(verbcast_environment PRIVATE fmt::fmt)

include(transfer/Transfer.cmake)
include(Libraries.cmake)
