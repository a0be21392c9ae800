#include "fabric/shm/connection.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/abstract_address.hpp"
#include "base/bytes.hpp"

namespace verbcast::detail::shm {
namespace {

AbstractAddress address_of(std::uint64_t name) {
  return AbstractAddress(fmt::format("verbcast-{:016x}", name));
}

Fd new_connection() {
  return {"open a Unix socket",
          [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }};
}

// Any user may use an abstract name.
std::optional<Fd> if_same_user(Fd connection) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
      peer.uid != geteuid())
    return std::nullopt;
  return connection;
}

/// A message, with room for one descriptor.
struct Envelope {
  explicit Envelope(ControlMessage& message) noexcept : data{&message, sizeof message} {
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
  // Each connection that waits holds a ring in flight. Once a user has more of those than the limit
  // on descriptors, no sender can hand one to anybody, so one stopped receiver gets only a share.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto backlog = static_cast<int>(std::min<rlim_t>(limit.rlim_cur / 8, 256));
  Fd listener = new_connection();
  const AbstractAddress address = address_of(name);
  if (bind(listener.get(), address.get(), address.size()) < 0 ||
      listen(listener.get(), backlog) < 0)
    throw errno_error("listen on a Unix socket");
  return listener;
}

std::optional<Fd> accept_connection(int listener) {
  return if_same_user({"accept a sender", [=] {
                         return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
                       }});
}

std::optional<Fd> connect_to(std::uint64_t name) {
  Fd connection = new_connection();
  const AbstractAddress address = address_of(name);
  if (connect(connection.get(), address.get(), address.size()) == 0)
    return if_same_user(std::move(connection));
  if (errno != ECONNREFUSED) throw errno_error("reach a receiver");
  return std::nullopt;
}

int send_control(int connection, const ControlMessage& message, int file) noexcept {
  ControlMessage copy = message;
  Envelope envelope(copy);
  auto* const rights = reinterpret_cast<cmsghdr*>(envelope.control.data());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof file);
  std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  if (file < 0) envelope.header.msg_controllen = 0;
  return sendmsg(connection, &envelope.header, MSG_NOSIGNAL) < 0 ? errno : 0;
}

ControlRead receive_control(int connection) {
  ControlRead result;
  Envelope envelope(result.message);
  const auto lock = hold_off_fork();
  const ssize_t size = recvmsg(connection, &envelope.header, MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return result;
  result.what = size > 0 ? ControlRead::What::message : ControlRead::What::end;
  const cmsghdr* const rights = size > 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    result.file.emplace("", [rights] { return load<int>(CMSG_DATA(rights)); });
  return result;
}

}  // namespace verbcast::detail::shm
