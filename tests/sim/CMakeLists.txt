# For the unit tests and the benchmarks.
find_package(fmt REQUIRED)
add_library(simulator STATIC fault_schedule.cpp host.cpp network.cpp stream_network.cpp)
# Whoever links this links verbcast_objects too.
target_include_directories(simulator
  PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simulator PUBLIC fmt::fmt-header-only)
# Even in a debugging build, since a thousand receivers spend their time here.
target_compile_options(simulator PRIVATE $<$<CONFIG:Debug>:-O1>)

add_executable(fault_schedules run_schedules.cpp)
target_link_libraries(fault_schedules PRIVATE simulator verbcast_objects)
