# The Python package. pip builds it through pyproject.toml. Any other build leaves it in
# BUILD/python, for PYTHONPATH.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)
find_package(fmt REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/verbcast)

Python_add_library(verbcast_python MODULE WITH_SOABI
  native/arguments.cpp
  native/buffer.cpp
  native/endpoint.cpp
  native/errand.cpp
  native/handle.cpp
  native/log.cpp
  native/module.cpp
  native/records.cpp
  native/stream_receiver.cpp
  native/stream_sender.cpp
  native/team.cpp
  native/transfer.cpp
)
set_target_properties(verbcast_python PROPERTIES OUTPUT_NAME _native
                      LIBRARY_OUTPUT_DIRECTORY ${package})
# Its copy of the library is hidden, so that it cannot mix with another in the same process.
target_link_libraries(verbcast_python
  PRIVATE verbcast::static pybind11::headers fmt::fmt-header-only)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
target_link_options(verbcast_python PRIVATE LINKER:--version-script=${exports})
set_target_properties(verbcast_python PROPERTIES LINK_DEPENDS ${exports})

if(SKBUILD)
  install(TARGETS verbcast_python LIBRARY DESTINATION verbcast COMPONENT python)
  return()
endif()

# Links, so that an edit needs no build.
file(GLOB_RECURSE links ${package}/*.py ${package}/*.pyi)
if(links)
  file(REMOVE ${links})
endif()
set(sources ${CMAKE_CURRENT_SOURCE_DIR}/verbcast)
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${sources}
     ${sources}/*.py ${sources}/*.pyi ${sources}/py.typed)
foreach(name IN LISTS names)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${sources}/${name} ${package}/${name} SYMBOLIC)
endforeach()
