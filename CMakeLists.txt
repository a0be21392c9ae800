cmake_minimum_required(VERSION 3.25)
project(verbcast VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Multicast on InfiniBand, RoCE and plain Ethernet")

option(VERBCAST_BUILD_CLI "Build the verbcast command" ${PROJECT_IS_TOP_LEVEL})
option(VERBCAST_BUILD_MPI "Build the MPI library for each MPI that is installed"
       ${PROJECT_IS_TOP_LEVEL})
option(VERBCAST_BUILD_RDMA "Build the library that stands in for librdmacm and libibverbs"
       ${PROJECT_IS_TOP_LEVEL})
option(VERBCAST_BUILD_TESTS "Build the tests and the examples" OFF)
option(VERBCAST_BUILD_BENCHMARKS "Build the benchmarks' programs" OFF)
option(VERBCAST_FUZZ "Build the fuzz targets, with Clang, and nothing else" OFF)
option(VERBCAST_WERROR "Treat warnings as errors" OFF)
set(VERBCAST_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# Most of the time to compile a file goes into the headers, so many files are taken at a time.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)

if(VERBCAST_FUZZ)
  add_subdirectory(tests/fuzz)
  return()
endif()

add_subdirectory(src)
if(VERBCAST_BUILD_CLI)
  add_subdirectory(apps/cli)
endif()
if(VERBCAST_BUILD_MPI)
  add_subdirectory(apps/mpi)
endif()
if(VERBCAST_BUILD_RDMA)
  add_subdirectory(apps/rdmacm)
endif()
if(VERBCAST_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(VERBCAST_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
include(cmake/Package.cmake)
