// From a group's `via` to the sender's port and address.
#pragma once

#include <verbcast/endpoint.hpp>

namespace verbcast::detail {

/// The options for the endpoint of a stream's sender. Throws Error.
EndpointOptions listening_at_via(const Group& group, EndpointOptions options);

/// Where `receiver` finds that sender. A name is looked up, which may take time. Throws Error.
Peer resolve_via(const Group& group, const Endpoint& receiver);

}  // namespace verbcast::detail
