# The libraries that programs link: verbcast::verbcast and verbcast::static, from the same objects.
add_library(verbcast SHARED)
add_library(verbcast::verbcast ALIAS verbcast)
target_link_libraries(verbcast PRIVATE verbcast_objects verbcast_transfer)
target_link_options(verbcast PRIVATE LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/verbcast.map)
set_target_properties(verbcast PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/verbcast.map)

# What a C compiler leaves out when it links C++ objects.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM cxx_runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES} c gcc gcc_s)
list(REMOVE_DUPLICATES cxx_runtime)

add_library(verbcast_static STATIC)
add_library(verbcast::static ALIAS verbcast_static)
set_target_properties(verbcast_static PROPERTIES OUTPUT_NAME verbcast EXPORT_NAME static
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
target_link_libraries(verbcast_static PRIVATE $<BUILD_INTERFACE:verbcast_objects>
                      $<BUILD_INTERFACE:verbcast_transfer>)
# Once installed, it names what the objects need as cmake/verbcastConfig.cmake.in finds it.
foreach(library PkgConfig::verbcast_needs Threads::Threads ${CMAKE_DL_LIBS})
  target_link_libraries(verbcast_static INTERFACE $<INSTALL_INTERFACE:$<LINK_ONLY:${library}>>)
endforeach()
foreach(library IN LISTS cxx_runtime)
  target_link_libraries(verbcast_static INTERFACE $<$<LINK_LANGUAGE:C>:${library}>)
endforeach()

foreach(library verbcast verbcast_static)
  # A project in C alone knows no features of C++, and would fail on being asked for one.
  target_compile_features(${library} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  install(TARGETS ${library} EXPORT ${library} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/verbcast TYPE INCLUDE)
