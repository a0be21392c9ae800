add_executable(datagram_bench bare_udp.cpp bare_verbs.cpp datagram_bench.cpp ours.cpp)
target_link_libraries(datagram_bench PRIVATE verbcast::verbcast ibverbs rdmacm)
