// The trials of a selftest that send datagrams. Each may throw Error.
#pragma once

#include "../doctor/finding.hpp"
#include "conversation.hpp"

namespace cli::selftest {

using doctor::Finding;
using doctor::Subject;

/// It needs no server.
Finding try_loopback(const Subject& subject, Conversation& talk);
Finding try_send_only(const Subject& subject, Conversation& talk);
Finding try_largest(const Subject& subject, Conversation& talk);
Finding try_batch(const Subject& subject, Conversation& talk);
Finding try_ipv6(const Subject& subject, Conversation& talk);
Finding try_replies(const Subject& subject, Conversation& talk);
Finding measure_latency(const Subject& subject, Conversation& talk);
/// It ends the conversation, since a claim is hardest for a host that is in no group.
Finding try_claims(const Subject& subject, std::optional<Conversation>& talk);

}  // namespace cli::selftest
