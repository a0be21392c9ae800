# `cpack` makes one .deb of all that is installed.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The verbcast project" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION [[
A C++20 and C library, and a command, for multicast datagrams, reliable
streams and collectives. The same program runs on InfiniBand, on RoCE, on
any IP interface and in shared memory.

RDMA devices need the suggested libraries of rdma-core, and linking
statically the suggested development packages.]])
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianStaging.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Loaded when a key is first used, so dpkg-shlibdeps does not see it.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libssl3)
# rdma-core is loaded on first use. Not Recommends, which apt installs unasked.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-providers, libibverbs1, librdmacm1, libibumad3, \
libibverbs-dev, libisal-dev, libmnl-dev, libxxhash-dev")

# CPack's own shlibs file would list the preloaded libraries too, which nobody links.
get_target_property(soversion verbcast SOVERSION)
file(CONFIGURE OUTPUT ${generated}/shlibs
     CONTENT "libverbcast ${soversion} verbcast (>= ${PROJECT_VERSION})\n")
file(CONFIGURE OUTPUT ${generated}/triggers CONTENT "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/shlibs ${generated}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
