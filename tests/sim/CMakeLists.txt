# For the unit tests and the benchmarks.
find_package(fmt REQUIRED)
add_library(simulator STATIC host.cpp network.cpp stream_network.cpp)
# Whoever links this links verbcast_objects too.
target_include_directories(simulator
  PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simulator PUBLIC fmt::fmt-header-only)
# Even in a debugging build, since a thousand receivers spend their time here.
target_compile_options(simulator PRIVATE $<$<CONFIG:Debug>:-O1>)
