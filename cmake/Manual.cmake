# Man pages and shell completion. Those of the command are made from its own --help.
configure_file(packaging/verbcast.7.in ${generated}/verbcast.7 @ONLY)
install(FILES ${generated}/verbcast.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7)

if(NOT TARGET verbcast_cli OR VERBCAST_SANITIZE)
  return()
endif()
find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND OR (CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR))
  message(STATUS "No man pages or completion for the command: they take Python, and running it")
  return()
endif()

set(manual ${generated}/manual)
file(GLOB generator CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/manual/*.py)
file(GLOB templates CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/packaging/*.in)
add_custom_command(
  OUTPUT ${manual}.stamp
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
  COMMAND Python3::Interpreter -B -m manual ${PROJECT_SOURCE_DIR}/packaging ${manual}
          ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:verbcast_cli>
  COMMAND ${CMAKE_COMMAND} -E touch ${manual}.stamp
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tools
  DEPENDS verbcast_cli ${generator} ${templates}
  COMMENT "Writing the command's man pages and completion"
  VERBATIM)
add_custom_target(verbcast_manual ALL DEPENDS ${manual}.stamp)

# Optional, since there is nothing if the command turns out not to run on this machine.
install(DIRECTORY ${manual}/man1 TYPE MAN OPTIONAL)
install(DIRECTORY ${manual}/bash/ DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        OPTIONAL)
install(DIRECTORY ${manual}/zsh/ DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions OPTIONAL)
install(DIRECTORY ${manual}/fish/ DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d
        OPTIONAL)
