// From Python's values to the library's. Every error names the argument.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <concepts>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>

#include <verbcast/stream.hpp>

#include "interpreter.hpp"

namespace verbcast::python {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

[[noreturn]] void wrong_type(const char* name, const char* wanted, py::handle value);

std::uint64_t to_unsigned(py::handle value, const char* name, std::uint64_t most = UINT64_MAX);
/// The size of a batch, from 1 on.
std::size_t to_limit(py::handle value);
/// From seconds. Centuries and infinity become `forever`.
Duration to_duration(py::handle value, const char* name);
std::string to_text(py::handle value, const char* name);
/// From what os.fsencode() gives.
std::string to_path(const py::bytes& value);
Group to_group(py::handle value);
Peer to_peer(py::handle value);

/// When a wait gives up.
class Deadline {
 public:
  /// From seconds, or None for never.
  explicit Deadline(py::handle timeout);

  [[nodiscard]] Duration remaining() const noexcept;
  [[nodiscard]] bool has_passed() const noexcept { return remaining() == Duration{}; }

 private:
  Clock::time_point at_ = Clock::time_point::max();
};

/// Moves keyword options into the library's structs. None leaves a field at its default.
class Keywords {
 public:
  explicit Keywords(const py::dict& keywords) : rest_(checked(PyDict_Copy(keywords.ptr()))) {}

  template <typename Field>
  void read(const char* name, Field& field) {
    if (const py::object value = take(name); !value.is_none()) convert(value, name, field);
  }
  /// For an enum whose values count up from `first`, in the order of `words`.
  template <typename Enum, typename Field>
  void choose(const char* name, Field& field, Enum first,
              std::initializer_list<const char*> words) {
    if (const py::object value = take(name); !value.is_none())
      field = static_cast<Enum>(static_cast<std::size_t>(first) + position(value, name, words));
  }
  /// The options that the ends of streams and of transfers share. They refuse all that is left.
  void read_last(EndpointOptions& options);
  void read_last(SenderOptions& options);
  void read_last(ReceiverOptions& options);

 private:
  py::object take(const char* name);
  static std::size_t position(py::handle value, const char* name,
                              std::initializer_list<const char*> words);

  static void convert(py::handle value, const char* name, bool& field);
  static void convert(py::handle value, const char* name, double& field);
  static void convert(py::handle value, const char* name, std::string& field);
  static void convert(py::handle value, const char* name, Group& field);
  static void convert(py::handle value, const char* name, Prefix& field);
  static void convert(py::handle value, const char* name, QKey& field);
  static void convert(py::handle value, const char* name, std::optional<Key>& field);
  template <std::unsigned_integral Number>
  static void convert(py::handle value, const char* name, Number& field) {
    field = static_cast<Number>(to_unsigned(value, name, std::numeric_limits<Number>::max()));
  }
  template <typename Unit>
  static void convert(py::handle value, const char* name,
                      std::chrono::duration<std::int64_t, Unit>& field) {
    constexpr Duration longest = std::chrono::years(10);  // The library adds it to its clock.
    field = std::chrono::ceil<std::chrono::duration<std::int64_t, Unit>>(
        std::min(to_duration(value, name), longest));
  }
  template <typename Value>
  static void convert(py::handle value, const char* name, std::optional<Value>& field) {
    convert(value, name, field.emplace());
  }

  py::dict rest_;
};

}  // namespace verbcast::python
