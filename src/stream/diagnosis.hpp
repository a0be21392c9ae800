// Words for what a stream's end has heard and what it has not, with the likeliest cure.
#pragma once

#include "stream/receive/receiver_protocol.hpp"
#include "stream/send/sender_protocol.hpp"

namespace verbcast::detail {

/// `own` is the sender's address.
std::string diagnose(const SenderProtocol& sender, const Peer& own);
std::string diagnose(const ReceiverProtocol& receiver, Time now);

}  // namespace verbcast::detail
