// A stream's receiver. No Python object ever points into the library's memory: a payload is a copy,
// or lies in a buffer that the program has lent.
#include <algorithm>
#include <cstring>
#include <deque>

#include "errand.hpp"
#include "module.hpp"
#include "stream_end.hpp"

namespace verbcast::python {
namespace {

std::shared_ptr<void> open_receiver(py::handle text, const py::dict& keywords) {
  ReceiverOptions options;
  Keywords given(keywords);
  given.read("max_streams", options.max_streams);
  given.read("window", options.window);
  given.read("max_message", options.max_message);
  given.read("confirm_at_end", options.confirm_at_end);
  given.read("from_oldest", options.from_oldest);
  given.read("read_delay", options.read_delay);
  given.read_last(options);
  return Errand::run([group = to_group(text), options](Errand&) {
    return std::make_shared<StreamReceiver>(group, options);
  });
}

/// The messages from `delivery.number` up to this one are over once the program has `delivery`.
std::uint64_t end_of(const Delivery& delivery) noexcept {
  switch (delivery.kind) {
    case Delivery::Kind::message: return delivery.number + 1;
    case Delivery::Kind::gap: return delivery.number + delivery.count;
    case Delivery::Kind::started:
    case Delivery::Kind::slow: return 0;
    default: return UINT64_MAX;
  }
}

class ReceiverHandle final : public StreamEndOf<StreamReceiver> {
 public:
  ReceiverHandle(py::handle group, const py::dict& keywords)
      : StreamEndOf("the receiver", open_receiver(group, keywords)) {}

  py::list receive(py::handle timeout, py::handle limit) {
    const std::size_t most = to_limit(limit);
    py::list deliveries;
    wait(Deadline(timeout), [&](Duration slice) {
      const ReadingBatch reading(*this);
      if (unread_.empty()) {
        const auto batch = without_gil([&] { return own().receive(slice); });
        unread_.assign(batch.begin(), batch.end());
      }
      const Record record("Delivery");
      while (!unread_.empty() && deliveries.size() < most) deliveries.append(take_unread(record));
      return !deliveries.empty();
    });
    return deliveries;
  }

  void receive_into(py::handle of_stream, py::handle of_message, py::handle memory) {
    const LoanKey key{to_unsigned(of_stream, "stream"),
                      to_unsigned(of_message, "number", INT64_MAX)};
    const auto buffer = std::make_shared<const Buffer>(memory, "the buffer", Buffer::Access::write);
    const auto refuse = [&](Status status, const char* why) {
      throw Error(status,
                  fmt::format("cannot receive message {} into a buffer: {}", key.second, why));
    };
    const Call turn(*this);
    if (buffer->memory().empty()) refuse(Status::invalid_argument, "the buffer is empty");
    if (loan(key)) refuse(Status::invalid_argument, "it has one already");
    lend(key, buffer);
    // What the library has delivered, and the program has not seen yet, take_unread() copies.
    if (std::ranges::any_of(unread_, [&](const Delivery& each) {
          return each.stream == StreamId{key.first} && each.number <= key.second &&
                 key.second < end_of(each);
        }))
      return;
    const Status status = without_gil(
        [&] { return own().receive_into(StreamId{key.first}, key.second, buffer->memory()); });
    if (status == Status::ok) return;
    give_back(key.first, key.second, key.second + 1);
    refuse(status, status == Status::closed ? "its stream has not started, or is over"
                                            : "it has been delivered already");
  }

  void confirm(py::handle of_stream) {
    const StreamId id = to_stream(of_stream);
    call([&] { own().confirm(id); });
  }

  void leave(py::handle of_stream, py::handle reason) {
    const StreamId id = to_stream(of_stream);
    const std::string text = to_text(reason, "reason");
    const Call turn(*this);
    without_gil([&] { own().leave(id, text); });
    std::erase_if(unread_, [id](const Delivery& each) { return each.stream == id; });
    give_back(static_cast<std::uint64_t>(id), 0, UINT64_MAX);
  }

  bool flush(py::handle timeout) {
    return wait_until(timeout, [this](Duration slice) { return own().flush(slice); });
  }

  py::object reason(py::handle of_stream) {
    const StreamId id = to_stream(of_stream);
    return to_python(call([&] { return own().reason(id); }));
  }

  bool is_relayed(py::handle of_stream) {
    const StreamId id = to_stream(of_stream);
    return call([&] { return own().is_relayed(id); });
  }

  int fileno() {
    return call([this] { return own().fd(); });
  }

 private:
  static StreamId to_stream(py::handle value) { return StreamId{to_unsigned(value, "stream")}; }

  py::object take_unread(const Record& record) {
    const Delivery delivery = unread_.front();
    unread_.pop_front();
    const py::object payload = payload_of(delivery);
    give_back(static_cast<std::uint64_t>(delivery.stream), 0, end_of(delivery));
    return record(to_string(delivery.kind), delivery.stream, delivery.number, payload,
                  delivery.count, delivery.status, delivery.arrived.time_since_epoch(),
                  delivery.repaired);
  }

  [[nodiscard]] py::object payload_of(const Delivery& delivery) const {
    const Bytes bytes = delivery.payload;
    SharedBuffer buffer = loan({static_cast<std::uint64_t>(delivery.stream), delivery.number});
    if (delivery.kind != Delivery::Kind::message || !buffer ||
        buffer->memory().size() < bytes.size())
      return copy_of(bytes);
    if (std::byte* const place = buffer->memory().data(); !bytes.empty() && bytes.data() != place)
      without_gil([&] { std::memmove(place, bytes.data(), bytes.size()); });
    return view_of(std::move(buffer), bytes.size());
  }

  // The rest of the library's last batch. Until that is all taken, the library is not asked for
  // another, so the payloads stay valid and the descriptor stays readable.
  std::deque<Delivery> unread_;
};

}  // namespace

void bind_stream_receiver(py::module_& module) {
  py::class_<ReceiverHandle, StreamEnd>(module, "StreamReceiver")
      .def(py::init<py::handle, const py::dict&>())
      .def("receive", &ReceiverHandle::receive)
      .def("receive_into", &ReceiverHandle::receive_into)
      .def("confirm", &ReceiverHandle::confirm)
      .def("leave", &ReceiverHandle::leave)
      .def("flush", &ReceiverHandle::flush)
      .def("reason", &ReceiverHandle::reason)
      .def("is_relayed", &ReceiverHandle::is_relayed)
      .def("fileno", &ReceiverHandle::fileno);
}

}  // namespace verbcast::python
