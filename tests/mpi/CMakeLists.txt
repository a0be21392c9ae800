# Plain MPI programs, one of each for each MPI. system/test_mpi.py runs them.
find_package(PkgConfig REQUIRED)

function(verbcast_add_mpi_tests name package)
  pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${package})
  add_executable(mpi_scenarios_${name} liberties.cpp random_mix.cpp scenarios.cpp)
  target_compile_definitions(mpi_scenarios_${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_compile_options(mpi_scenarios_${name} PRIVATE -O0)
  target_link_libraries(mpi_scenarios_${name} PRIVATE PkgConfig::${name})
  add_library(mpi_tool_${name} MODULE tool.c)
  set_target_properties(mpi_tool_${name} PROPERTIES C_VISIBILITY_PRESET default)
  target_link_libraries(mpi_tool_${name} PRIVATE PkgConfig::${name})
endfunction()

verbcast_add_mpi_tests(openmpi ompi-c)
verbcast_add_mpi_tests(mpich mpich)
