#include "records.hpp"

#include <fmt/format.h>

namespace verbcast::python {
namespace {

// References that are never dropped, so that objects which go at interpreter exit can use them.
struct Imported {
  py::handle records;   // A dict of classes, by name.
  py::handle statuses;  // A tuple of words, by the numbers of Status.
  py::handle error;
  py::handle invalid_argument;
} imported;

void translate_exception(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const Timeout& timeout) {
    PyErr_SetObject(PyExc_TimeoutError, to_python(std::string(timeout.what())).ptr());
  } catch (const Error& error) {
    const py::handle type =
        error.status() == Status::invalid_argument ? imported.invalid_argument : imported.error;
    const py::tuple arguments =
        py::make_tuple(to_python(std::string(error.what())), to_python(error.status()));
    // Python may make the instance at once, which runs its __init__.
    parking_at_exit([&] { return PyErr_SetObject(type.ptr(), arguments.ptr()), true; });
  }
}

template <typename Enum>
const char* word_for(Enum value, Enum first, std::initializer_list<const char*> words) {
  const auto index = static_cast<std::size_t>(value) - static_cast<std::size_t>(first);
  return index < words.size() ? words.begin()[index] : "unknown";
}

}  // namespace

void import_records() {
  const py::module_ errors = py::module_::import("verbcast._errors");
  const auto keep = [](py::object object) { return object.release(); };
  imported = {keep(py::module_::import("verbcast._records").attr("__dict__").attr("copy")()),
              keep(errors.attr("Status").attr("__args__")), keep(errors.attr("Error")),
              keep(errors.attr("InvalidArgument"))};
  py::register_local_exception_translator(translate_exception);
}

Error refusal(const SendResult& result, std::size_t index, std::span<const Bytes> batch) {
  if (index >= batch.size()) return {result.status, result.message()};
  const std::string place =
      batch.size() > 1 ? fmt::format(" (item {} of the batch; those before it were sent)", index)
                       : "";
  return {result.status,
          fmt::format("cannot send {} bytes{}: {}", batch[index].size(), place, result.message())};
}

Record::Record(const char* name)
    : type_(reinterpret_cast<PyTypeObject*>(PyDict_GetItemString(imported.records.ptr(), name))) {
  if (type_ == nullptr) throw py::import_error(fmt::format("verbcast._records lacks {}", name));
}

py::object Record::make(std::span<py::object> values) const {
  py::object tuple = checked(type_->tp_alloc(type_, std::ssize(values)));
  Py_ssize_t index = 0;
  for (py::object& each : values) PyTuple_SET_ITEM(tuple.ptr(), index++, each.release().ptr());
  // No field leads back to the record, so the collector of cycles need not look at it.
  PyObject_GC_UnTrack(tuple.ptr());
  return tuple;
}

py::object to_python(const char* word) { return checked(PyUnicode_InternFromString(word)); }

py::object to_python(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

py::object to_python(std::chrono::nanoseconds duration) {
  return py::float_(std::chrono::duration<double>(duration).count());
}

py::object to_python(Status status) {
  // A team passes on the status of another rank, whose version may know more of them.
  const bool known = static_cast<int>(status) < PyTuple_GET_SIZE(imported.statuses.ptr());
  return py::reinterpret_borrow<py::object>(
      PyTuple_GET_ITEM(imported.statuses.ptr(), static_cast<int>(known ? status : Status::system)));
}

py::object to_python(const Gid& gid) { return to_python(IpAddress{gid}.to_string()); }

py::object to_python(const Group& group) {
  return group.kind() == Group::Kind::none ? py::none() : to_python(group.to_string());
}

py::object to_python(const Peer& peer) { return Record("Peer")(peer.gid, peer.qpn, peer.lid); }

py::object to_python(const RdmaPort& port) {
  return Record("RdmaPort")(port.device, port.port, to_string(port.link), port.active, port.pkey,
                            port.gid.to_string(), port.lid, port.mtu, port.rate_mbps,
                            port.max_groups);
}

py::object to_python(const Interface& interface) {
  py::list addresses;
  for (const Prefix& each : interface.addresses) addresses.append(to_python(each.to_string()));
  return Record("Interface")(interface.name, interface.index, interface.up, interface.loopback,
                             interface.multicast, interface.mtu,
                             checked(PyList_AsTuple(addresses.ptr())), interface.rdma,
                             to_string(interface.fabric), interface.rate_mbps);
}

py::object to_python(const Event& event) {
  return Record("Event")(to_string(event.kind), event.id, event.group, event.status, event.reason);
}

py::object to_python(const Membership& membership) {
  const GroupCounters totals = membership.counters();
  return Record("MembershipInfo")(to_string(membership.state()), membership.reason(),
                                  membership.group(), membership.mgid().to_string(),
                                  membership.source(), membership.max_payload(),
                                  membership.max_payload_with_immediate(),
                                  Record("GroupCounters")(totals.sent, totals.sent_bytes,
                                                          totals.received, totals.received_bytes));
}

py::object to_python(const Counters& counters) {
  return Record("Counters")(
      counters.sent, counters.sent_bytes, counters.received, counters.received_bytes,
      counters.losses, counters.dropped_malformed, counters.dropped_foreign,
      counters.dropped_wrong_qkey, counters.dropped_wrong_pkey, counters.dropped_not_joined,
      counters.dropped_own_echo, counters.dropped_too_large, counters.dropped_overflow,
      counters.dropped_unsent, counters.dropped_control, counters.dropped_events);
}

py::object to_python(const StreamCounters& counters) {
  return Record("StreamCounters")(
      counters.messages, counters.message_bytes, counters.packets, counters.packet_bytes,
      counters.retransmissions, counters.parities, counters.reports, counters.dropped_malformed,
      counters.dropped_foreign, counters.dropped_unneeded, counters.dropped_wrong_key,
      counters.dropped_tampered, counters.dropped_replayed);
}

py::object to_python(const SenderEvent& event) {
  return Record("SenderEvent")(to_string(event.kind), event.receiver, event.address, event.name,
                               event.reason);
}

py::object to_python(const ReceiverStatus& receiver) {
  return Record("ReceiverStatus")(receiver.receiver, receiver.address, receiver.name,
                                  receiver.packets_behind, receiver.rate, receiver.round_trip,
                                  receiver.lost, receiver.repairs, receiver.relayed);
}

py::object to_python(const TransferEvent& event) {
  const char* const kind =
      word_for(event.kind, TransferEvent::Kind::joined,
               {"joined", "went", "started", "confirmed", "failed", "deferred", "relayed",
                "reached", "warning", "creates", "updates", "deletes"});
  return Record("TransferEvent")(kind, event.name, event.address, event.text);
}

py::object to_python(const TransferChanges& changes) {
  return Record("TransferChanges")(changes.created, changes.updated, changes.deleted,
                                   changes.bytes);
}

py::object to_python(const TransferMember& member) {
  const char* const state =
      word_for(member.state, TransferMember::State::present, {"present", "confirmed", "failed"});
  return Record("TransferMember")(member.name, member.address, state, member.reason, member.relayed,
                                  member.changes, member.took);
}

py::object to_python(const TransferProgress& progress) {
  return Record("TransferProgress")(progress.round, progress.done, progress.total);
}

}  // namespace verbcast::python
