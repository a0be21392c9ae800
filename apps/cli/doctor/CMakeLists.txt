target_sources(verbcast_cli PRIVATE
  device.cpp
  doctor.cpp
  examination.cpp
  hearing.cpp
  host_examination.cpp
  hosts.cpp
  hosts_report.cpp
  link.cpp
  locked_memory.cpp
  report.cpp
  reverse_path.cpp
  sockets.cpp
  system.cpp
  trial.cpp
)
target_link_libraries(verbcast_cli PRIVATE PkgConfig::mnl ${CMAKE_DL_LIBS})
