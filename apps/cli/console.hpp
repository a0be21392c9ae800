// Standard output and standard error.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace cli {

using Json = nlohmann::ordered_json;

/// If one of them was closed, a socket would get its number, and with it our output.
void occupy_standard_descriptors();

/// Returns 0 or an errno, which is ETIMEDOUT if it is still blocked a second after a stop. Leaves
/// in `bytes` what it could not write.
int write_all(int fd, std::string_view& bytes) noexcept;

/// One line of status on standard error, escaped.
void say(std::string_view line);

/// A stop ended the command before it could finish.
struct CutShort : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Standard output, buffered until flush().
class Output {
 public:
  enum class Stream : std::uint8_t { output, error };
  explicit Output(Stream stream = Stream::output);

  /// As it is, unless it goes to a terminal; there it is escaped.
  void line(std::string_view bytes);
  void json(const Json& object);
  /// Throws if the output cannot be written, and CutShort if it is still blocked a second after a
  /// stop.
  void flush();

 private:
  void end_line();

  int fd_;
  bool terminal_;
  std::string buffer_;
};

}  // namespace cli
