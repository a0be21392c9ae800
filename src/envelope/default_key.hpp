#pragma once

#include <optional>

#include <verbcast/key.hpp>

namespace verbcast::detail {

/// `given`; or else the key in $VERBCAST_KEY_FILE, if that is set. Throws Error.
std::optional<Key> key_or_default(const std::optional<Key>& given);

}  // namespace verbcast::detail
