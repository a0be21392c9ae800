# What is installed beside the libraries so that other builds find them, and the .deb of it all.
include(CMakePackageConfigHelpers)

set(generated ${PROJECT_BINARY_DIR}/package)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/verbcast)

# Two files, so that only those who link the static library need what it needs.
install(EXPORT verbcast FILE verbcastShared.cmake NAMESPACE verbcast:: DESTINATION ${cmake_folder})
install(EXPORT verbcast_static FILE verbcastStatic.cmake NAMESPACE verbcast::
        DESTINATION ${cmake_folder})
configure_file(${CMAKE_CURRENT_LIST_DIR}/verbcastConfig.cmake.in ${generated}/verbcastConfig.cmake
               @ONLY)
write_basic_package_version_file(${generated}/verbcastConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/verbcastConfig.cmake ${generated}/verbcastConfigVersion.cmake
        DESTINATION ${cmake_folder})

# Its paths start from the file itself, so the installed tree may be moved.
block()
  set(prefix ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH prefix BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
             OUTPUT_VARIABLE libdir)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
             OUTPUT_VARIABLE includedir)
  get_directory_property(cxx_runtime DIRECTORY src DEFINITION cxx_runtime)
  set(private ${isal_LIBRARIES} ${mnl_LIBRARIES} ${xxhash_LIBRARIES} ${CMAKE_DL_LIBS} ${cxx_runtime})
  list(TRANSFORM private PREPEND -l REGEX "^[^/]")
  list(JOIN private " " private)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/verbcast.pc.in ${generated}/verbcast.pc @ONLY)
endblock()
install(FILES ${generated}/verbcast.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# A project that takes this one in has its own manual and its own CPack settings.
if(PROJECT_IS_TOP_LEVEL)
  include(${CMAKE_CURRENT_LIST_DIR}/Manual.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/Debian.cmake)
endif()
