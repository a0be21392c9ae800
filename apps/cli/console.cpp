#include "console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <nlohmann/json.hpp>

#include "base/write_all.hpp"
#include "escape.hpp"
#include "stop.hpp"

namespace cli {

int write_all(int fd, std::string_view& bytes) noexcept {
  return verbcast::detail::write_all(fd, bytes, stop::overdue);
}

void occupy_standard_descriptors() {
  // Read-only, so that writing to a closed output still fails.
  int fd = 0;
  while (fd >= 0 && fd <= STDERR_FILENO) fd = open("/dev/null", O_RDONLY);
  if (fd >= 0) close(fd);
}

void say(std::string_view line) {
  const std::string text = "verbcast: " + escaped(line) + "\n";
  std::string_view rest = text;
  write_all(STDERR_FILENO, rest);
}

Output::Output(Stream stream)
    : fd_(stream == Stream::output ? STDOUT_FILENO : STDERR_FILENO), terminal_(isatty(fd_) == 1) {}

void Output::line(std::string_view bytes) {
  if (terminal_) {
    buffer_ += escaped(bytes);
  } else {
    buffer_ += bytes;
  }
  end_line();
}

void Output::json(const Json& object) {
  // All in ASCII, so that it is as safe on a terminal as in a pipe.
  buffer_ += object.dump(-1, ' ', true, Json::error_handler_t::replace);
  end_line();
}

void Output::end_line() {
  constexpr std::size_t worth_writing = std::size_t{64} * 1024;
  buffer_ += '\n';
  if (buffer_.size() >= worth_writing) flush();
}

void Output::flush() {
  std::string_view rest = buffer_;
  const int error = write_all(fd_, rest);
  const std::size_t left = rest.size();
  buffer_.clear();
  if (error == ETIMEDOUT) {
    throw CutShort("nothing reads the output, so " + std::to_string(left) + " bytes were dropped");
  }
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot write the output");
}

}  // namespace cli
