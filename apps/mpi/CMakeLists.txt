# One library for each MPI that is installed, since their binary interfaces differ.
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)

function(verbcast_add_mpi name package)
  pkg_check_modules(${name} IMPORTED_TARGET ${package})
  if(NOT ${name}_FOUND)
    return()
  endif()
  set(target verbcast-${name})
  add_library(${target} SHARED
    buffer.cpp
    calibration.cpp
    calls.cpp
    communicator.cpp
    fortran.cpp
    network.cpp
    process.cpp
    relay.cpp
    tally.cpp
  )
  target_compile_definitions(${target} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(${target}
    PRIVATE verbcast_environment verbcast::verbcast fmt::fmt PkgConfig::${name})
  target_link_options(${target} PRIVATE LINKER:--as-needed
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target})
endfunction()

verbcast_add_mpi(openmpi ompi-c)
verbcast_add_mpi(mpich mpich)
