cmake_minimum_required(VERSION 3.25)
project(verbcast VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Multicast on InfiniBand, RoCE and plain Ethernet")

option(VERBCAST_BUILD_CLI "Build the verbcast command" ON)
option(VERBCAST_BUILD_TESTS "Build the tests and the examples" OFF)
option(VERBCAST_BUILD_BENCHMARKS "Build the benchmarks' programs" OFF)
option(VERBCAST_WERROR "Treat warnings as errors" OFF)
set(VERBCAST_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)

add_subdirectory(src)
if(VERBCAST_BUILD_CLI)
  add_subdirectory(apps/cli)
endif()
if(VERBCAST_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(VERBCAST_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
