# An ordinary program of rdma-core's. It knows nothing of verbcast, which system/test_rdma.py preloads.
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
add_executable(rdma_probe
  completions.cpp
  connections.cpp
  datagrams.cpp
  devices.cpp
  extras.cpp
  manager.cpp
  objects.cpp
  peers.cpp
  probe.cpp
  rig.cpp
  threads.cpp
)
target_link_libraries(rdma_probe PRIVATE ibverbs rdmacm fmt::fmt Threads::Threads)
target_compile_options(rdma_probe PRIVATE -O0)
