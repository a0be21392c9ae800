#include "line_reader.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include <fmt/core.h>

#include <verbcast/error.hpp>

namespace cli {

std::vector<std::string_view> LineReader::read() {
  constexpr std::size_t chunk = std::size_t{64} * 1024;
  buffer_.erase(0, consumed_);
  const std::size_t kept = buffer_.size();
  buffer_.resize(kept + chunk);
  const ssize_t got = ::read(STDIN_FILENO, &buffer_[kept], chunk);
  if (got < 0 && errno != EINTR && errno != EAGAIN) {
    throw std::system_error(errno, std::generic_category(), "cannot read the input");
  }
  buffer_.resize(kept + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  ended_ = got == 0;

  std::vector<std::string_view> lines;
  std::string_view rest = buffer_;
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (line.size() > max_line_) ended_ = too_long_ = true;
    if (too_long_ || (line.size() == rest.size() && !ended_)) break;
    lines.push_back(line);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  consumed_ = buffer_.size() - rest.size();
  lines_ += lines.size();
  return lines;
}

void LineReader::check() const {
  if (!too_long_) return;
  throw verbcast::Error(verbcast::Status::too_large,
                        fmt::format("line {} is above the limit of {} bytes a datagram; only the "
                                    "lines before it were sent",
                                    lines_ + 1, max_line_));
}

}  // namespace cli
