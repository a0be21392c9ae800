// What both C++ suites need to say what they expect.
#pragma once

#include <poll.h>

#include <chrono>
#include <ostream>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <verbcast/verbcast.hpp>

namespace verbcast {

inline std::ostream& operator<<(std::ostream& out, const Group& group) {
  return out << group.to_string();
}
inline std::ostream& operator<<(std::ostream& out, const Peer& peer) {
  return out << peer.to_string();
}
inline std::ostream& operator<<(std::ostream& out, EventKind kind) {
  return out << to_string(kind);
}
inline std::ostream& operator<<(std::ostream& out, Status status) {
  return out << make_error_code(status).message();
}

namespace test {

/// How long to wait for what must happen. Only a test that fails waits it out.
inline constexpr std::chrono::seconds patience{20};

/// Matches a function that throws Error with `status` and a message that has all the `words`.
template <typename... Words>
auto fails_with(Status status, const Words&... words) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::status, status),
                     testing::Property(&Error::what, testing::HasSubstr(words))...));
}

inline Group group(std::string_view text) { return Group::parse(text); }

inline Membership joined(Endpoint& endpoint, std::string_view text,
                         const JoinOptions& options = {}) {
  Membership member = endpoint.join(group(text), options);
  member.wait(patience);
  return member;
}

inline Event next_event(Endpoint& endpoint) {
  std::optional<Event> event = endpoint.next_event(patience);
  if (!event) throw std::runtime_error("no event came");
  return *event;
}

inline std::vector<EventKind> waiting_events(Endpoint& endpoint) {
  std::vector<EventKind> kinds;
  while (const auto event = endpoint.next_event()) kinds.push_back(event->kind);
  return kinds;
}

/// A datagram with a payload of its own.
struct Received {
  Group group;
  Peer source;
  std::string text;
  std::optional<std::uint32_t> immediate;
};

inline Received receive_one(Endpoint& endpoint) {
  const auto batch = endpoint.receive_batch(patience, 1);
  if (batch.empty()) throw std::runtime_error("no datagram came");
  return {batch[0].group, batch[0].source, std::string(as_text(batch[0].payload)),
          batch[0].immediate};
}

inline void send_text(Membership& member, std::string_view text) {
  const SendResult result = member.send(as_bytes(text));
  if (!result) throw std::runtime_error(result.message());
}

inline bool readable(int fd, std::chrono::milliseconds timeout = {}) {
  pollfd watched{fd, POLLIN, 0};
  return poll(&watched, 1, static_cast<int>(timeout.count())) == 1;
}

/// Text of that size in which a shifted or a stale byte shows.
inline std::string pattern(std::size_t size, std::size_t seed = 0) {
  std::string text(size, ' ');
  for (std::size_t i = 0; i < size; ++i)
    text[i] = static_cast<char>('!' + ((i + seed + size) % 89));
  return text;
}

}  // namespace test
}  // namespace verbcast
