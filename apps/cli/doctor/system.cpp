#include "system.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <system_error>

#include <fmt/core.h>

#include "../escape.hpp"

namespace cli::doctor {

std::string error_text(int error) { return std::generic_category().message(error); }

std::string shell_word(std::string_view text) {
  const auto plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-./:=").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);

  std::string word;
  if (escaped(text) == text) {
    for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
    return "'" + word + "'";
  }
  // In octal, which ends after three digits in every shell.
  for (const char c : text)
    word += plain(c) ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  return "$'" + word + "'";
}

verbcast::detail::Descriptor open_udp_socket(int family) {
  verbcast::detail::Descriptor opened(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!opened) throw std::system_error(errno, std::generic_category(), "cannot open a UDP socket");
  return opened;
}

void set_socket_option(int socket, int level, int option, int value) {
  if (setsockopt(socket, level, option, &value, sizeof value) < 0)
    throw std::system_error(errno, std::generic_category(), "cannot set a socket option");
}

}  // namespace cli::doctor
