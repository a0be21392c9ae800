# Apart from verbcast_objects, since the preloaded libraries have no use for it.
add_library(verbcast_transfer OBJECT
  transfer/chunk_io.cpp
  transfer/file_access.cpp
  transfer/folders.cpp
  transfer/receive/completion.cpp
  transfer/receive/destination.cpp
  transfer/receive/incoming_file.cpp
  transfer/receive/ordered_store.cpp
  transfer/receive/output_name.cpp
  transfer/receive/plan.cpp
  transfer/receive/publisher.cpp
  transfer/receive/receiver.cpp
  transfer/receive/removal.cpp
  transfer/receive/target_tree.cpp
  transfer/receive/tree_store.cpp
  transfer/send/file_reader.cpp
  transfer/send/members.cpp
  transfer/send/outbox.cpp
  transfer/send/sender.cpp
  transfer/send/source.cpp
  transfer/send/stragglers.cpp
  transfer/transfer.cpp
  transfer/wire/manifest.cpp
  transfer/wire/messages.cpp
  transfer/wire/piece.cpp
)
set_target_properties(verbcast_transfer PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(verbcast_transfer PRIVATE -fno-semantic-interposition)
target_link_libraries(verbcast_transfer PUBLIC verbcast_objects PkgConfig::xxhash)
