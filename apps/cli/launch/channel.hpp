// The messages between a launcher and an agent, as lines of text. It does no I/O.
//
// Each line begins with a mark, which tells it from what a login prints. The agent's first line is
// its greeting, and the launcher's is the reply: JSON with the version and a public key, in a form
// that every version must keep. Each later line is a sealed CBOR message in hexadecimal, since
// JSON's strings cannot hold every file name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "../console.hpp"
#include "session_cipher.hpp"

namespace cli::launch {

class Channel {
 public:
  /// Our first line, with `fields` in it.
  [[nodiscard]] std::string greeting(Json fields) const;
  /// Any later line. Requires that next() has given the other end's greeting.
  std::string line_of(const Json& message);

  void feed(std::string_view bytes) { input_ += bytes; }
  /// The next whole message that was fed; first the greeting. Throws std::exception if the other
  /// end has another version, or the line is damaged.
  std::optional<Json> next();
  /// The last line before the greeting that was no message.
  [[nodiscard]] const std::string& noise() const noexcept { return noise_; }

 private:
  Json accept_greeting(std::string_view text);

  SessionCipher cipher_;
  bool greeted_ = false;
  std::string input_;
  std::string noise_;
};

}  // namespace cli::launch
