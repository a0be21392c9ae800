// Writes the library's log to a pipe, which verbcast/_log.py reads. A line is the digit of its
// level, and then its text.
#include <fmt/format.h>

#include <climits>

#include <verbcast/log.hpp>

#include "module.hpp"

namespace verbcast::python {
namespace {

/// It never blocks and never takes the GIL, since it runs under the library's locks.
class PipeLog {
 public:
  explicit PipeLog(int fd) : fd_(fd) {}

  void operator()(LogLevel level, std::string_view line) {
    if (dropped_ > 0 && write(LogLevel::off, fmt::format("{} lines of the log were dropped, since "
                                                         "they came faster than logging took them",
                                                         dropped_)))
      dropped_ = 0;
    if (dropped_ > 0 || !write(level, line)) ++dropped_;
  }

 private:
  // A pipe takes up to PIPE_BUF bytes whole, or not at all.
  [[nodiscard]] bool write(LogLevel level, std::string_view line) const {
    const std::string text =
        fmt::format("{}{}\n", static_cast<int>(level), line.substr(0, PIPE_BUF - 2));
    return ::write(fd_, text.data(), text.size()) > 0;
  }

  int fd_;
  std::uint64_t dropped_ = 0;
};

}  // namespace

void bind_log(py::module_& module) {
  module.def("log_to", [](int fd, std::uint8_t level) {
    set_log_handler(LogLevel{level}, level > 0 ? LogHandler(PipeLog(fd)) : LogHandler());
  });
}

}  // namespace verbcast::python
