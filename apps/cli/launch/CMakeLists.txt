find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

target_sources(verbcast_cli PRIVATE
  agent.cpp
  channel.cpp
  children.cpp
  fleet.cpp
  host_file.cpp
  host_list.cpp
  launch_options.cpp
  network.cpp
  remote_shell.cpp
  session_cipher.cpp
)
target_link_libraries(verbcast_cli PRIVATE OpenSSL::Crypto)
