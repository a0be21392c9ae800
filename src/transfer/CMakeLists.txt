find_package(fmt REQUIRED)

# It stands on the public API, so it links to the shared library like any program.
add_library(verbcast_transfer STATIC
  destination.cpp
  file_access.cpp
  file_receiver.cpp
  file_sender.cpp
  messages.cpp
  output_name.cpp
  source.cpp
)
target_include_directories(verbcast_transfer PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbcast_transfer PUBLIC verbcast::verbcast PRIVATE fmt::fmt xxhash)
