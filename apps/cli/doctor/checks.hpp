// The checks that only ask the local kernel. None sends a packet or changes a setting.
#pragma once

#include "finding.hpp"

namespace cli::doctor {

/// RoCE v2's, and the default of the udp fabric.
inline constexpr std::uint16_t roce_udp_port = 4791;

Finding check_link(const Subject& subject);
Finding check_address(const Subject& subject);
Finding check_device(const Subject& subject);
Finding check_permissions(const Subject& subject);
Finding check_locked_memory(const Subject& subject);
Finding check_socket_buffers(const Subject& subject);
Finding check_reverse_path(const Subject& subject);
Finding check_mtu(const Subject& subject);
Finding check_udp_port(const Subject& subject);

}  // namespace cli::doctor
