#include "fabric/shm/line.hpp"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"

namespace verbcast::detail::shm {
namespace {

class LineAddress {
 public:
  explicit LineAddress(std::uint64_t name) {
    const std::string text = fmt::format("verbcast-{:016x}", name);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                   text.copy(&address_.sun_path[1], text.size()));
  }

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  [[nodiscard]] socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_un address_{AF_UNIX, {}};
  socklen_t size_ = 0;
};

Fd new_line() {
  return {"open a Unix socket",
          [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }};
}

// Any user may use an abstract name.
std::optional<Fd> if_same_user(Fd line) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(line.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid())
    return std::nullopt;
  return line;
}

/// A note, with room for one descriptor.
struct Envelope {
  explicit Envelope(Note& note) noexcept : data{&note, sizeof note} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec data;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Fd listen_as(std::uint64_t name) {
  // Each line that waits holds a ring in flight. Once a user has more of those than the limit on
  // descriptors, no sender can hand one to anybody, so one stopped receiver gets only a share.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto backlog = static_cast<int>(std::min<rlim_t>(limit.rlim_cur / 8, 256));
  Fd listener = new_line();
  const LineAddress address(name);
  if (bind(listener.get(), address.get(), address.size()) < 0 ||
      listen(listener.get(), backlog) < 0)
    throw errno_error("listen on a Unix socket");
  return listener;
}

std::optional<Fd> accept_line(int listener) {
  return if_same_user({"accept a sender", [=] {
                         return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
                       }});
}

std::optional<Fd> connect_line(std::uint64_t name) {
  Fd line = new_line();
  const LineAddress address(name);
  if (connect(line.get(), address.get(), address.size()) == 0) return if_same_user(std::move(line));
  if (errno != ECONNREFUSED) throw errno_error("reach a receiver");
  return std::nullopt;
}

int send_note(int line, const Note& note, int file) noexcept {
  Note copy = note;
  Envelope envelope(copy);
  auto* const rights = reinterpret_cast<cmsghdr*>(envelope.control.data());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof file);
  std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  if (file < 0) envelope.header.msg_controllen = 0;
  return sendmsg(line, &envelope.header, MSG_NOSIGNAL) < 0 ? errno : 0;
}

Heard receive_note(int line) {
  Heard heard;
  Envelope envelope(heard.note);
  const auto lock = hold_off_fork();
  const ssize_t size = recvmsg(line, &envelope.header, MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return heard;
  heard.what = size > 0 ? Heard::What::note : Heard::What::end;
  const cmsghdr* const rights = size > 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    heard.file.emplace("", [rights] { return load<int>(CMSG_DATA(rights)); });
  return heard;
}

}  // namespace verbcast::detail::shm
