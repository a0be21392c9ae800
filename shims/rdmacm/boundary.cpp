#include "boundary.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>
#include <system_error>

#include <fmt/core.h>

#include <verbcast/error.hpp>

namespace standin {
namespace {

struct Said {
  static constexpr std::size_t most = 100;
  std::mutex mutex;
  std::set<std::string> lines;
};

int errno_of_status(verbcast::Status status) noexcept {
  using enum verbcast::Status;
  switch (status) {
    case invalid_argument:
    case key_mismatch: return EINVAL;
    case no_such_interface: return ENODEV;
    case network_down: return ENETDOWN;
    case unsupported: return EOPNOTSUPP;
    case range_full: return EADDRNOTAVAIL;
    case no_resources: return ENOMEM;
    case timed_out: return ETIMEDOUT;
    case permission_denied: return EACCES;
    default: return EIO;
  }
}

}  // namespace

void say(std::string_view line) noexcept try {
  std::string text(line);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  auto& said = per_process<Said>();
  const std::scoped_lock lock(said.mutex);
  if (said.lines.size() < Said::most && said.lines.insert(text).second)
    std::fprintf(stderr, "verbcast: %s\n", text.c_str());
} catch (const std::bad_alloc&) {
  std::fputs("verbcast: out of memory\n", stderr);
}

void fail(int error) { throw std::system_error(error, std::generic_category()); }

void refuse(std::string_view what) {
  say(fmt::format("{} is not supported: `verbcast rdma` covers multicast and UD queue pairs",
                  what));
  fail(EOPNOTSUPP);
}

int errno_for(const std::exception& error) noexcept {
  if (const auto* const explained = dynamic_cast<const verbcast::Error*>(&error)) {
    say(explained->what());
    return errno_of_status(explained->status());
  }
  const auto* const plain = dynamic_cast<const std::system_error*>(&error);
  return plain != nullptr ? plain->code().value() : ENOMEM;
}

}  // namespace standin
