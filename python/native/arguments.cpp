#include "arguments.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace verbcast::python {
namespace {

[[noreturn]] void wrong_value(const char* name, std::string_view wanted, py::handle value) {
  throw Error(Status::invalid_argument,
              fmt::format("{} must be {}, not {}", name, wanted, std::string(py::repr(value))));
}

double to_amount(py::handle value, const char* name) {
  const double amount = PyFloat_AsDouble(value.ptr());
  if (amount == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw py::error_already_set();
    PyErr_Clear();
    wrong_type(name, "a number", value);
  }
  if (std::isnan(amount) || amount < 0) wrong_value(name, "zero or more", value);
  return amount;
}

}  // namespace

void wrong_type(const char* name, const char* wanted, py::handle value) {
  throw py::type_error(
      fmt::format("{} must be {}, not {}", name, wanted, Py_TYPE(value.ptr())->tp_name));
}

std::uint64_t to_unsigned(py::handle value, const char* name, std::uint64_t most) {
  if (PyIndex_Check(value.ptr()) == 0) wrong_type(name, "an integer", value);
  const std::uint64_t number =
      PyLong_AsUnsignedLongLong(checked(PyNumber_Index(value.ptr())).ptr());
  if (PyErr_Occurred() == nullptr && number <= most) return number;
  PyErr_Clear();
  wrong_value(name, fmt::format("from 0 to {}", most), value);
}

std::size_t to_limit(py::handle value) {
  const std::size_t limit = to_unsigned(value, "limit");
  if (limit == 0) wrong_value("limit", "1 or more", value);
  return limit;
}

Duration to_duration(py::handle value, const char* name) {
  const std::chrono::duration<double> seconds(to_amount(value, name));
  return seconds > std::chrono::years(100) ? forever : std::chrono::round<Duration>(seconds);
}

std::string to_text(py::handle value, const char* name) {
  if (!PyUnicode_Check(value.ptr())) wrong_type(name, "a str", value);
  return py::reinterpret_borrow<py::str>(value);
}

std::string to_path(const py::bytes& value) {
  std::string path = value;
  if (path.find('\0') != std::string::npos) wrong_value("a path", "without null bytes", value);
  return path;
}

Group to_group(py::handle value) { return Group::parse(to_text(value, "group")); }

Peer to_peer(py::handle value) {
  if (!PyTuple_Check(value.ptr()) || PyTuple_GET_SIZE(value.ptr()) != 3)
    wrong_type("peer", "a verbcast.Peer", value);
  const auto field = [&](Py_ssize_t index) { return PyTuple_GET_ITEM(value.ptr(), index); };
  const auto address = IpAddress::parse(to_text(field(0), "a peer's gid"));
  if (!address) wrong_value("a peer's gid", "an address", field(0));
  return {address->gid,
          Qpn{static_cast<std::uint32_t>(to_unsigned(field(1), "a peer's qpn", 0xffffff))},
          static_cast<std::uint16_t>(to_unsigned(field(2), "a peer's lid", UINT16_MAX))};
}

Deadline::Deadline(py::handle timeout) {
  const Duration length = timeout.is_none() ? forever : to_duration(timeout, "timeout");
  if (length != forever) at_ = Clock::now() + length;
}

Duration Deadline::remaining() const noexcept {
  return at_ == Clock::time_point::max() ? forever : std::max(at_ - Clock::now(), Duration{});
}

py::object Keywords::take(const char* name) { return rest_.attr("pop")(name, py::none()); }

std::size_t Keywords::position(py::handle value, const char* name,
                               std::initializer_list<const char*> words) {
  const auto* const found = std::ranges::find(words, to_text(value, name));
  if (found == words.end())
    wrong_value(name, fmt::format("one of '{}'", fmt::join(words, "', '")), value);
  return static_cast<std::size_t>(found - words.begin());
}

void Keywords::convert(py::handle value, const char* name, bool& field) {
  if (!PyLong_Check(value.ptr())) wrong_type(name, "True or False", value);
  field = PyObject_IsTrue(value.ptr()) == 1;
}

void Keywords::convert(py::handle value, const char* name, double& field) {
  field = to_amount(value, name);
}

void Keywords::convert(py::handle value, const char* name, std::string& field) {
  field = to_text(value, name);
}

void Keywords::convert(py::handle value, const char* name, Group& field) {
  field = Group::parse(to_text(value, name));
}

void Keywords::convert(py::handle value, const char* name, Prefix& field) {
  field = Prefix::parse(to_text(value, name));
}

void Keywords::convert(py::handle value, const char* name, QKey& field) {
  field = QKey{static_cast<std::uint32_t>(to_unsigned(value, name, UINT32_MAX))};
}

void Keywords::convert(py::handle value, const char* name, std::optional<Key>& field) {
  if (!PyBytes_Check(value.ptr()) || PyBytes_GET_SIZE(value.ptr()) != Key::size)
    wrong_type(name, "a verbcast.Key", value);
  Key::Material material{};
  std::memcpy(material.data(), PyBytes_AS_STRING(value.ptr()), material.size());
  field.emplace(material);
}

void Keywords::read_last(EndpointOptions& options) {
  read("interface", options.interface);
  choose("fabric", options.fabric, FabricKind::verbs, {"verbs", "udp", "shm"});
  read("qkey", options.qkey);
  read("loopback", options.loopback);
  choose("progress", options.progress, Progress::automatic, {"automatic", "manual"});
  read("answer_pings", options.answer_pings);
  read("range", options.range);
  read("claim_time", options.claim_time);
  read("hop_limit", options.hop_limit);
  read("traffic_class", options.traffic_class);
  read("service_level", options.service_level);
  read("udp_port", options.udp_port);
  read("udp_offload", options.udp_offload);
  read("send_depth", options.send_depth);
  read("receive_depth", options.receive_depth);
  read("unicast_port", options.unicast_port);
  read("unicast_hop_limit", options.unicast_hop_limit);
  if (!rest_.empty()) {
    throw py::type_error(
        fmt::format("unexpected keyword argument {}", std::string(py::repr(rest_.begin()->first))));
  }
}

void Keywords::read_last(SenderOptions& options) {
  constexpr double fastest = 1e18;
  double rate = 0;
  read("max_rate", rate);
  options.max_rate = rate > fastest ? 0 : static_cast<std::uint64_t>(std::ceil(rate));
  read("deadline", options.deadline);
  read("key", options.key);
  read_last(options.endpoint);
}

void Keywords::read_last(ReceiverOptions& options) {
  read("name", options.name);
  read("deadline", options.deadline);
  read("key", options.key);
  read_last(options.endpoint);
}

}  // namespace verbcast::python
