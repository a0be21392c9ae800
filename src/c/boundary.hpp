// What every function of the C API needs: its handles, and the way from exceptions to codes.
#pragma once

#include <verbcast/key.h>
#include <verbcast/verbcast.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>
#include <string>
#include <type_traits>

#include <verbcast/verbcast.hpp>

#include "base/errors.hpp"

struct verbcast_endpoint {
  verbcast::Endpoint endpoint;
  std::string reason{};  // Of the last event.
};

struct verbcast_membership {
  verbcast::Membership membership;
};

struct verbcast_region {
  verbcast::Region region;
};

namespace verbcast::c {

constexpr int code_of(Status status) noexcept { return -static_cast<int>(status); }

/// Records the message for verbcast_last_error(), and returns the code.
int fail(Status status, std::string_view message) noexcept;
/// The same with the status's own words.
int fail(Status status) noexcept;

/// Runs `body`, which returns a result or nothing.
template <typename Body>
int guarded(Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return VERBCAST_OK;
    } else {
      return body();
    }
  } catch (const Error& error) {
    return fail(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return fail(Status::no_resources, "out of memory");
  } catch (const std::exception& error) {
    return fail(Status::system, error.what());
  }
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw detail::make_error(Status::invalid_argument, "{} is null", name);
  return *pointer;
}

/// The `size` of a struct that can grow, checked.
std::size_t size_of(const void* sized, const char* name);
/// Refuses a field of a later version that is set.
void require_zero(const void* sized, std::size_t from, std::size_t to, const char* name);

/// Options of any version, or null, as ours.
template <typename Options>
Options read_options(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  const std::size_t size = size_of(given, "options");
  require_zero(given, offsetof(Options, reserved), size, "options");
  std::memcpy(&options, given, std::min(size, sizeof options));
  return options;
}

/// Fills in as much as the caller's version has room for.
template <typename Result>
void write_result(Result* to, Result result, const char* name) {
  result.size = size_of(to, name);
  std::memcpy(to, &result, std::min(result.size, sizeof result));
}

// C lets any int into an enum, where C++ assumes that it holds an enumerator.
template <typename Enum>
int checked(const Enum& field, Enum last, const char* name) {
  int value = 0;
  std::memcpy(&value, &field, sizeof value);
  if (value >= 0 && value <= static_cast<int>(last)) return value;
  throw detail::make_error(Status::invalid_argument, "{} is not a {}", value, name);
}

inline Bytes bytes_at(const void* start, std::size_t size) {
  if (start == nullptr && size > 0) throw Error(Status::invalid_argument, "a payload is null");
  return {static_cast<const std::byte*>(start), size};
}

/// Writes `text` and a NUL, and returns its length.
inline int write_text(const std::string& text, char* to, std::size_t size) {
  if (text.size() >= size) {
    throw detail::make_error(Status::too_large, "the text needs {} bytes, and the buffer has {}",
                             text.size() + 1, size);
  }
  std::memcpy(&required(to, "text"), text.c_str(), text.size() + 1);
  return static_cast<int>(text.size());
}

inline int code_of_send(const SendResult& result) {
  if (result) return VERBCAST_OK;
  if (result.status == Status::queue_full) return fail(result.status);
  return fail(result.status, result.message());
}

inline int code_of_wait(bool in_time) noexcept {
  return in_time ? VERBCAST_OK : fail(Status::timed_out);
}

/// The same for a stream or a team, which can say why.
int code_of_wait(bool in_time, const auto& waiter) {
  return in_time ? VERBCAST_OK
                 : fail(Status::timed_out, "timed out: " + detail::printable(waiter.diagnosis()));
}

/// The C struct lists the same counters in the same order, after its size.
template <typename CCounters, typename CppCounters>
void write_counters(CCounters* to, const CppCounters& counters) {
  struct Sized {
    std::size_t size = 0;
    CppCounters counters;
  };
  write_result(to, std::bit_cast<CCounters>(Sized{0, counters}), "counters");
}

EndpointOptions to_cpp(const verbcast_endpoint_options* given);

static_assert(sizeof(Group) <= sizeof(verbcast_group) && std::is_trivially_copyable_v<Group>);

inline verbcast_group to_c(const Group& group) noexcept {
  verbcast_group result{};
  std::memcpy(&result, &group, sizeof group);
  return result;
}

/// Returns 1 with the next event of `source`, whose reason is kept in `reason`, or 0.
int take_event(auto& source, std::string& reason, verbcast_event* event, std::int64_t timeout) {
  size_of(event, "event");  // Before an event is taken, which would then be lost.
  auto next = source.next_event(std::chrono::nanoseconds(timeout));
  if (!next) return 0;
  reason = std::move(next->reason);
  write_result(event,
               {0, static_cast<verbcast_event_kind>(next->kind),
                static_cast<verbcast_status>(code_of(next->status)), next->id, to_c(next->group),
                reason.c_str()},
               "event");
  return 1;
}

inline verbcast_gid to_c(const Gid& gid) noexcept { return std::bit_cast<verbcast_gid>(gid); }

inline verbcast_peer to_c(const Peer& peer) noexcept {
  return {to_c(peer.gid), static_cast<std::uint32_t>(peer.qpn), peer.lid};
}

inline Peer to_cpp(const verbcast_peer& peer) noexcept {
  return {std::bit_cast<Gid>(peer.gid), Qpn{peer.qpn}, peer.lid};
}

inline Key to_cpp(const verbcast_key& key) noexcept {
  return Key(std::bit_cast<Key::Material>(key));
}

}  // namespace verbcast::c
