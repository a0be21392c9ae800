// verbcast: multicast on InfiniBand, RoCE and plain Ethernet. This header is the whole C++ API.
#pragma once

#include <verbcast/address.hpp>
#include <verbcast/buffers.hpp>
#include <verbcast/datagram.hpp>
#include <verbcast/endpoint.hpp>
#include <verbcast/error.hpp>
#include <verbcast/event.hpp>
#include <verbcast/group.hpp>
#include <verbcast/interface.hpp>
#include <verbcast/key.hpp>
#include <verbcast/log.hpp>
#include <verbcast/membership.hpp>
#include <verbcast/options.hpp>
#include <verbcast/ping.hpp>
#include <verbcast/sa.hpp>
#include <verbcast/stream.hpp>
#include <verbcast/team.hpp>
#include <verbcast/transfer.hpp>

namespace verbcast {

/// The version of the library that is running: "MAJOR.MINOR.PATCH".
VERBCAST_API const char* version() noexcept;

}  // namespace verbcast
