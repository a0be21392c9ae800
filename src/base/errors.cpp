#include "base/errors.hpp"

#include <verbcast/datagram.hpp>

namespace verbcast {
namespace {

class StatusCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "verbcast"; }

  [[nodiscard]] std::string message(int code) const override {
    return detail::describe(static_cast<Status>(code));
  }
};

}  // namespace

const std::error_category& status_category() noexcept {
  static const StatusCategory category;
  return category;
}

// Messages quote arguments and interface names, and end up on terminals.
Error::Error(Status status, const std::string& message)
    : std::system_error(status), message_(detail::printable(message)) {}

std::string SendResult::message() const {
  if (status == Status::too_large) {
    return fmt::format("the payload is above the limit of {} bytes", limit);
  }
  const std::string text = detail::describe(status);
  return system_error == 0 ? text : text + ": " + detail::errno_text(system_error);
}

namespace detail {

const char* describe(Status status) noexcept {
  switch (status) {
    case Status::ok: return "success";
    case Status::invalid_argument: return "invalid argument";
    case Status::no_such_interface: return "no such interface";
    case Status::network_down: return "the network is down or does not reach there";
    case Status::unsupported: return "this fabric cannot do that";
    case Status::key_mismatch: return "the Q_Key or P_Key differs from the endpoint's";
    case Status::range_full: return "every address in the range is in use";
    case Status::no_resources: return "out of resources";
    case Status::timed_out: return "timed out";
    case Status::queue_full: return "the send queue is full";
    case Status::too_large: return "the payload is too large";
    case Status::not_joined: return "the group is not joined";
    case Status::closed: return "the endpoint is closed, or was inherited through fork";
    case Status::system: return "the system refused";
    case Status::permission_denied: return "permission denied";
    case Status::no_such_group: return "no such group";
    case Status::group_mismatch: return "the group exists with other parameters";
  }
  return "unknown status";
}

Status status_of_errno(int error) noexcept {
  switch (error) {
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
    case EMFILE:
    case ENFILE: return Status::no_resources;
    case ENETDOWN:
    case ENETUNREACH:
    case ENETRESET:
    case EHOSTUNREACH:
    case EADDRNOTAVAIL:
    case ENODEV: return Status::network_down;
    case ETIMEDOUT: return Status::timed_out;
    case EOPNOTSUPP:
    case EAFNOSUPPORT: return Status::unsupported;
    default: return Status::system;
  }
}

std::string errno_text(int error) { return std::generic_category().message(error); }

Error errno_error(std::string_view action, int error) {
  return make_error(status_of_errno(error), "cannot {}: {}{}", action, errno_text(error),
                    error == EMFILE ? " (raise `ulimit -n`)" : "");
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x20 && byte < 0x7f) {
      result += c;
    } else {
      result += fmt::format("\\x{:02x}", byte);
    }
  }
  return result;
}

std::string quoted(std::string_view text) {
  constexpr std::size_t longest = 80;
  return fmt::format("'{}{}'", text.substr(0, longest), text.size() > longest ? "..." : "");
}

}  // namespace detail
}  // namespace verbcast
