// An endpoint with its memberships, which Python knows by their ids.
#include "handle.hpp"
#include "module.hpp"

namespace verbcast::python {
namespace {

struct JoinedEndpoint {
  Endpoint endpoint;
  std::map<std::uint64_t, Membership> memberships{};
};

std::shared_ptr<void> open_endpoint(const py::dict& keywords) {
  EndpointOptions options;
  Keywords(keywords).read_last(options);
  return without_gil(
      [&] { return std::make_shared<JoinedEndpoint>(JoinedEndpoint{Endpoint(options)}); });
}

py::list to_datagrams(std::span<const Datagram> batch) {
  const Record record("Datagram");
  py::list list(batch.size());
  py::object group;
  py::object source;
  // Runs of datagrams share one object for their group, and one for their source.
  for (std::size_t index = 0; index < batch.size(); ++index) {
    const Datagram& each = batch[index];
    if (index == 0 || each.group != batch[index - 1].group) group = to_python(each.group);
    if (index == 0 || each.source != batch[index - 1].source) source = to_python(each.source);
    PyList_SET_ITEM(list.ptr(), static_cast<Py_ssize_t>(index),
                    record(copy_of(each.payload), group, source, each.immediate).release().ptr());
  }
  return list;
}

class EndpointHandle final : public Handle {
 public:
  explicit EndpointHandle(const py::dict& keywords)
      : Handle("the endpoint", open_endpoint(keywords)) {}

  std::uint64_t join(py::handle text, const py::dict& keywords) {
    const Group group = to_group(text);
    JoinOptions options;
    Keywords given(keywords);
    given.choose("role", options.role, Role::full, {"full", "send_only"});
    given.read("loopback", options.loopback);
    return call([&] {
      Membership made = own().join(group, options);
      const std::uint64_t id = made.id();
      object<JoinedEndpoint>().memberships.emplace(id, std::move(made));
      return id;
    });
  }

  void wait_joined(std::uint64_t id, py::handle timeout) {
    wait_for_join(
        timeout, [&]() -> const Membership& { return find(id); },
        [&](Duration slice) { find(id).wait(slice); });
  }

  py::object membership(std::uint64_t id) {
    const Call turn(*this);
    return to_python(find(id));
  }

  void leave(std::uint64_t id) {
    call([&] { object<JoinedEndpoint>().memberships.erase(id); });
  }

  std::size_t send(std::uint64_t id, const py::tuple& payloads, py::handle immediate,
                   py::handle timeout) {
    return send_all(payloads, immediate, timeout,
                    [&](std::span<const Message> batch) { return find(id).send(batch); });
  }

  std::size_t reply(py::handle to, py::handle payload, py::handle immediate, py::handle timeout) {
    const Peer peer = to_peer(to);
    return send_all(py::make_tuple(payload), immediate, timeout,
                    [&](std::span<const Message> batch) { return own().reply(peer, batch); });
  }

  py::list receive(py::handle timeout, py::handle limit) {
    const std::size_t most = std::min(to_limit(limit), Endpoint::max_batch);
    py::list datagrams;
    wait(Deadline(timeout), [&](Duration slice) {
      const ReadingBatch reading(*this);
      const auto batch = without_gil([&] { return own().receive_batch(slice, most); });
      if (!batch.empty()) datagrams = to_datagrams(batch);
      return !batch.empty();
    });
    return datagrams;
  }

  bool flush(py::handle timeout) {
    return wait(Deadline(timeout),
                [&](Duration slice) { return without_gil([&] { return own().flush(slice); }); });
  }

  py::object next_event(py::handle timeout) {
    return wait_for_event<Event>(timeout,
                                 [this](Duration slice) { return own().next_event(slice); });
  }

  py::object counters() {
    return to_python(call([this] { return own().counters(); }));
  }
  int fileno() {
    return call([this] { return own().fd(); });
  }

 private:
  [[nodiscard]] Endpoint& own() const { return object<JoinedEndpoint>().endpoint; }
  [[nodiscard]] const Endpoint& endpoint() const override { return own(); }

  [[nodiscard]] Membership& find(std::uint64_t id) const {
    auto& memberships = object<JoinedEndpoint>().memberships;
    const auto found = memberships.find(id);
    if (found == memberships.end()) throw Error(Status::not_joined, "the group has been left");
    return found->second;
  }

  /// Returns how many of `payloads` were sent by the timeout.
  std::size_t send_all(const py::tuple& payloads, py::handle immediate, py::handle timeout,
                       const std::function<SendResult(std::span<const Message>)>& send_some) {
    Message pattern;
    if (!immediate.is_none())
      pattern.immediate =
          static_cast<std::uint32_t>(to_unsigned(immediate, "immediate", UINT32_MAX));
    const BufferBatch buffers(payloads, "a payload");
    std::vector<Message> messages(buffers.pieces().size(), pattern);
    for (std::size_t index = 0; index < messages.size(); ++index)
      messages[index].payload = buffers.pieces()[index];

    std::size_t sent = 0;
    wait(Deadline(timeout), [&](Duration slice) {
      const NoGil released;
      const SendResult result = send_some(std::span(messages).subspan(sent));
      sent += result.sent;
      if (result) return true;
      if (result.status != Status::queue_full) throw refusal(result, sent, buffers.pieces());
      own().wait_writable(slice);
      return false;
    });
    return sent;
  }
};

}  // namespace

void bind_endpoint(py::module_& module) {
  py::class_<EndpointHandle, Handle>(module, "Endpoint")
      .def(py::init<const py::dict&>())
      .def("join", &EndpointHandle::join)
      .def("wait_joined", &EndpointHandle::wait_joined)
      .def("membership", &EndpointHandle::membership)
      .def("leave", &EndpointHandle::leave)
      .def("send", &EndpointHandle::send)
      .def("reply", &EndpointHandle::reply)
      .def("receive", &EndpointHandle::receive)
      .def("flush", &EndpointHandle::flush)
      .def("next_event", &EndpointHandle::next_event)
      .def("counters", &EndpointHandle::counters)
      .def("fileno", &EndpointHandle::fileno);
}

}  // namespace verbcast::python
