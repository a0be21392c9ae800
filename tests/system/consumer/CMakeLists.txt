# Somebody else's project, which builds the examples with verbcast from a package or from git.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(verbcast GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(verbcast)
else()
  find_package(verbcast 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

function(add_programs source)
  cmake_path(GET source STEM name)
  foreach(library verbcast ${COMPONENTS})
    add_executable(${name}_${library} ${EXAMPLES}/${source})
    target_link_libraries(${name}_${library} PRIVATE verbcast::${library})
  endforeach()
endfunction()

# This folder knows only C.
add_programs(event_loop.c)
if(WITH_CXX)
  add_subdirectory(cxx)
endif()
