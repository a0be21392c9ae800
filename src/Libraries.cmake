# The libraries that programs link.
add_library(verbcast SHARED)
add_library(verbcast::verbcast ALIAS verbcast)
target_link_libraries(verbcast PRIVATE verbcast_objects)
target_compile_features(verbcast INTERFACE cxx_std_20)
target_include_directories(verbcast INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(verbcast PRIVATE LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/verbcast.map)
set_target_properties(verbcast PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/verbcast.map)

install(TARGETS verbcast)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/verbcast TYPE INCLUDE)
