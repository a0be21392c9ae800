# CPack runs this between installing into a folder and making the .deb of it.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()
set(staged ${CPACK_TEMPORARY_DIRECTORY})
set(share ${staged}${CPACK_PACKAGING_INSTALL_PREFIX}/share)

# Debian compresses man pages, and its zsh has another folder for packages.
file(GLOB pages ${share}/man/man?/*.?)
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
if(EXISTS ${share}/zsh/site-functions)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
endif()

# The builder's umask must not become the mode of /usr.
execute_process(COMMAND chmod -R u=rwX,go=rX ${staged} COMMAND_ERROR_IS_FATAL ANY)

# CPACK_DEBIAN_PACKAGE_SHLIBDEPS would make the package depend on every MPI. But a library that is
# preloaded meets only programs that have brought their MPI, so its needs are mere suggestions.
file(GLOB_RECURSE linked ${staged}/libverbcast.so.*.*)
file(GLOB_RECURSE preloaded ${staged}/libverbcast-*.so)
file(GLOB command ${staged}${CPACK_PACKAGING_INSTALL_PREFIX}/bin/*)

# dpkg-shlibdeps wants a source package around it, and knows a package's own libraries by DEBIAN.
set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(WRITE ${scratch}/debian/control "")
file(COPY ${CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA} DESTINATION ${staged}/DEBIAN)
execute_process(
  COMMAND dpkg-shlibdeps -O -xverbcast --warnings=0 --ignore-missing-info
          -dDepends ${linked} ${command} -dSuggests ${preloaded}
  WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE fields COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${staged}/DEBIAN)

string(REGEX MATCH "shlibs:Depends=([^\n]+)" found "${fields}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")
if(fields MATCHES "shlibs:Suggests=([^\n]+)")
  string(APPEND CPACK_DEBIAN_PACKAGE_SUGGESTS ", ${CMAKE_MATCH_1}")
endif()
