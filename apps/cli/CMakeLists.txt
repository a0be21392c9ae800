find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(verbcast_cli
  bench.cpp
  command_line.cpp
  console.cpp
  datagrams.cpp
  escape.cpp
  get.cpp
  interfaces.cpp
  keygen.cpp
  line_reader.cpp
  main.cpp
  meter.cpp
  mpi.cpp
  ping.cpp
  preload.cpp
  put.cpp
  rdma.cpp
  sa.cpp
  session.cpp
  stat/format.cpp
  stat/prometheus.cpp
  stat/stat.cpp
  stat/survey.cpp
  stop.cpp
)
target_link_libraries(verbcast_cli
  PRIVATE verbcast_environment verbcast::verbcast CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(verbcast_cli PROPERTIES OUTPUT_NAME verbcast INSTALL_RPATH $ORIGIN/${libraries})
install(TARGETS verbcast_cli)

add_subdirectory(copy)
add_subdirectory(doctor)
add_subdirectory(launch)
add_subdirectory(selftest)
