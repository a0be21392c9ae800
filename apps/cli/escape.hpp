// Keeping bytes from the network as text.
#pragma once

#include <string>
#include <string_view>

namespace cli {

bool is_utf8(std::string_view bytes) noexcept;
/// With `\x1b`, `\n` and the like for whatever could steer a terminal or is not UTF-8.
std::string escaped(std::string_view bytes);
std::string base64(std::string_view bytes);

}  // namespace cli
