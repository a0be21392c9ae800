add_library(verbcast-rdma SHARED
  addresses.cpp
  addrinfo.cpp
  boundary.cpp
  cm_calls.cpp
  cm_connection.cpp
  cm_id.cpp
  cm_join.cpp
  completion.cpp
  connected_pair.cpp
  context.cpp
  device.cpp
  device_calls.cpp
  engine.cpp
  event_queue.cpp
  lane.cpp
  memory.cpp
  newer_calls.cpp
  peer_link.cpp
  queue_pair.cpp
  receive_queue.cpp
  refusals.cpp
  route_header.cpp
  send_queue.cpp
  settings.cpp
  verbs_calls.cpp
  wire.cpp
)
# A private copy of the core. The program's own libverbcast, if it has one, never meets it.
target_link_libraries(verbcast-rdma PRIVATE verbcast_objects)
target_link_options(verbcast-rdma PRIVATE LINKER:--gc-sections LINKER:--no-undefined
                    LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# As one unit it builds in a fifth of the time, and the data path is inlined across its files.
set_target_properties(verbcast-rdma PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS verbcast-rdma)
