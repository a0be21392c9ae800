// From the library's values to Python's: the named tuples of verbcast._records, and exceptions.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <stdexcept>

#include <verbcast/verbcast.hpp>

#include "interpreter.hpp"

namespace verbcast::python {

/// Becomes Python's TimeoutError, where an Error becomes verbcast.Error.
struct Timeout : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Why a send refused item `index` of a batch.
Error refusal(const SendResult& result, std::size_t index, std::span<const Bytes> batch);

/// Imports the package's records and exceptions. Call it before all else here.
void import_records();

inline py::object to_python(py::object value) { return value; }
inline py::object to_python(bool value) { return py::bool_(value); }
/// One of a few fixed words, such as a kind.
py::object to_python(const char* word);
/// Bytes that are not UTF-8 become escapes.
py::object to_python(const std::string& text);
/// In seconds.
py::object to_python(std::chrono::nanoseconds duration);
py::object to_python(Status status);
py::object to_python(const Gid& gid);
py::object to_python(const Group& group);
py::object to_python(const Peer& peer);
py::object to_python(const RdmaPort& port);
py::object to_python(const Interface& interface);
py::object to_python(const Event& event);
py::object to_python(const Membership& membership);
py::object to_python(const Counters& counters);
py::object to_python(const StreamCounters& counters);
py::object to_python(const SenderEvent& event);
py::object to_python(const ReceiverStatus& receiver);
py::object to_python(const TransferEvent& event);
py::object to_python(const TransferChanges& changes);
py::object to_python(const TransferMember& member);
py::object to_python(const TransferProgress& progress);

/// Numbers, and the enums that are only distinct types for numbers.
template <typename Number>
  requires std::unsigned_integral<Number> || std::is_enum_v<Number>
py::object to_python(Number number) {
  return checked(PyLong_FromUnsignedLongLong(static_cast<std::uint64_t>(number)));
}

template <typename Value>
py::object to_python(const std::optional<Value>& value) {
  return value ? to_python(*value) : py::none();
}

template <typename Value>
py::object to_python(const std::vector<Value>& values) {
  py::list list;
  for (const Value& each : values) list.append(to_python(each));
  return list;
}

/// A class of verbcast._records. Its instances are made without running Python code.
class Record {
 public:
  explicit Record(const char* name);

  template <typename... Fields>
  py::object operator()(const Fields&... fields) const {
    std::array values{to_python(fields)...};
    return make(values);
  }

 private:
  [[nodiscard]] py::object make(std::span<py::object> values) const;

  PyTypeObject* type_;
};

}  // namespace verbcast::python
