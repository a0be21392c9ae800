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
