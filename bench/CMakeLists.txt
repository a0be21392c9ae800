add_executable(datagram_bench bare_memory.cpp bare_udp.cpp bare_verbs.cpp datagram_bench.cpp ours.cpp)
target_link_libraries(datagram_bench PRIVATE verbcast::verbcast ibverbs rdmacm)

find_package(PkgConfig REQUIRED)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
add_executable(message_bench message_bench.cpp)
target_link_libraries(message_bench PRIVATE verbcast::verbcast PkgConfig::zmq)

add_executable(feed_bench feed_bench.cpp)
target_link_libraries(feed_bench PRIVATE verbcast::verbcast PkgConfig::zmq)

add_executable(bare_file bare_file.cpp)
target_link_libraries(bare_file PRIVATE PkgConfig::isal xxhash)

add_executable(sa_bench sa_bench.cpp)
target_link_libraries(sa_bench PRIVATE verbcast::verbcast)

add_executable(protocol_bench protocol_bench.cpp)
target_include_directories(protocol_bench PRIVATE ../tests)
target_link_libraries(protocol_bench PRIVATE verbcast_objects)

# The same job on real sockets and in the simulator.
add_executable(stream_job stream_job.cpp)
target_link_libraries(stream_job PRIVATE verbcast::verbcast)
add_executable(simulate simulate.cpp)
target_link_libraries(simulate PRIVATE simulator verbcast_objects)

add_executable(stream_bulk stream_bulk.cpp)
target_link_libraries(stream_bulk PRIVATE verbcast::verbcast)

add_executable(team_job team_job.cpp)
target_link_libraries(team_job PRIVATE verbcast::verbcast)
add_executable(simulate_team simulate_team.cpp)
target_link_libraries(simulate_team PRIVATE simulator verbcast_objects)

pkg_check_modules(openmpi REQUIRED IMPORTED_TARGET ompi-c)
foreach(program mpi_bench mpi_jobs)
  add_executable(${program} ${program}.cpp)
  target_compile_definitions(${program} PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(${program} PRIVATE PkgConfig::openmpi)
endforeach()
