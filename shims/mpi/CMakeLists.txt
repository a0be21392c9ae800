# One library for every MPI. It needs none to be built, and binds to the program's when it runs.
find_package(nlohmann_json REQUIRED)

add_library(verbcast-mpi SHARED
  abi.cpp
  binding.cpp
  buffer.cpp
  calls.cpp
  channel.cpp
  collectives.cpp
  communicator.cpp
  cost_model.cpp
  host.cpp
  job.cpp
  lifetime.cpp
  network.cpp
  placement.cpp
  relay.cpp
  report.cpp
  settings.cpp
)
# A private copy of the core, and of the C++ runtime: to load the system's would hide a newer one
# that the program brings, as conda's do.
target_link_libraries(verbcast-mpi PRIVATE verbcast_objects nlohmann_json::nlohmann_json)
target_link_options(verbcast-mpi PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections
                    LINKER:--no-undefined LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(verbcast-mpi PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS verbcast-mpi)

# It may be preloaded or linked under the name of either MPI.
foreach(name openmpi mpich)
  set(link ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libverbcast-${name}.so)
  add_custom_command(TARGET verbcast-mpi POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink libverbcast-mpi.so ${link})
  install(FILES ${link} TYPE LIB)
endforeach()
