// A stream's sender, which keeps each message that it reads in place until that is released.
#include "module.hpp"
#include "stream_end.hpp"

namespace verbcast::python {
namespace {

SenderOptions to_sender_options(const py::dict& keywords) {
  SenderOptions options;
  Keywords given(keywords);
  given.read("min_receivers", options.min_receivers);
  given.read("max_receivers", options.max_receivers);
  given.choose("slow_receiver", options.slow_receiver, SlowReceiver::evict,
               {"evict", "wait", "run_ahead"});
  given.read("window", options.window);
  given.read("max_message", options.max_message);
  given.read("program_checks_data", options.program_checks_data);
  given.read_last(options);
  return options;
}

class SenderHandle final : public StreamEndOf<StreamSender> {
 public:
  SenderHandle(py::handle group, const py::dict& keywords)
      : SenderHandle(to_group(group), to_sender_options(keywords)) {}

  py::object send(py::handle message, bool copy, py::handle timeout) {
    // To copy so few bytes into the window costs less than to keep their object.
    constexpr std::size_t largest_copied = 4096;
    const auto buffer = std::make_shared<const Buffer>(message, "a message");
    const Bytes bytes = buffer->memory();
    const bool in_place = !copy && bytes.size() > largest_copied;
    std::optional<std::uint64_t> number;
    wait(Deadline(timeout), [&](Duration slice) {
      const std::uint64_t next = sent_;
      if (in_place) lend({message_loans, next}, buffer);
      const SendResult result =
          without_gil([&] { return in_place ? own().send_in_place(bytes) : own().send(bytes); });
      if (result) {
        number = sent_++;
      } else {
        give_back(message_loans, next, next + 1);
        without_gil([&] { wait_for_room(result, slice, 0, {&bytes, 1}); });
      }
      if (has_loans()) give_back_released();
      return number.has_value();
    });
    return to_python(number);
  }

  std::size_t send_batch(const py::tuple& messages, py::handle timeout) {
    const BufferBatch buffers(messages, "a message");
    std::size_t taken = 0;
    wait(Deadline(timeout), [&](Duration slice) {
      const NoGil released;
      const SendResult result = own().send(buffers.pieces().subspan(taken));
      taken += result.sent;
      sent_ += result.sent;
      if (!result) wait_for_room(result, slice, taken, buffers.pieces());
      return static_cast<bool>(result);
    });
    return taken;
  }

  void register_memory(py::handle memory) {
    const auto buffer = std::make_shared<const Buffer>(memory, "memory");
    const Call turn(*this);
    without_gil([&] { own().register_memory(buffer->memory()); });
    lend({region_loans, 0}, buffer);
  }

  std::uint64_t released() {
    const Call turn(*this);
    return give_back_released();
  }

  // The library waits only for all messages, so this asks it for a short while at a time.
  bool wait_released(py::handle count, py::handle timeout) {
    constexpr Duration poll_period = std::chrono::microseconds(500);
    const std::uint64_t wanted = to_unsigned(count, "count");
    return wait_and_give_back(timeout, [&](Duration slice) {
      const Clock::time_point end = Clock::now() + slice;
      while (own().released() < wanted) {
        if (wanted > sent_) {
          throw Error(Status::invalid_argument,
                      fmt::format("count is {}, and only {} messages were sent", wanted, sent_));
        }
        if (Clock::now() >= end) return false;
        own().flush(poll_period);
      }
      return true;
    });
  }

  bool flush(py::handle timeout) {
    return wait_and_give_back(timeout, [this](Duration slice) { return own().flush(slice); });
  }

  void push() {
    call([this] { own().push(); });
  }

  void finish() {
    call([this] {
      own().finish();
      finishing_ = true;
    });
  }

  bool wait_finished(py::handle timeout) {
    return wait_and_give_back(timeout,
                              [this](Duration slice) { return own().wait_finished(slice); });
  }

  bool has_quorum() {
    return call([this] { return own().receivers().size() >= min_receivers_; });
  }

  py::object receivers() {
    return to_python(call([this] { return own().receivers(); }));
  }

  void evict(py::handle receiver) {
    const ReceiverId id{to_unsigned(receiver, "receiver")};
    call([&] { own().evict(id); });
  }

  py::object next_event(py::handle timeout) {
    return wait_for_event<SenderEvent>(timeout, [this](Duration slice) {
      std::optional<SenderEvent> event = own().next_event(slice);
      if (!event && slice > Duration{}) check_failure();
      return event;
    });
  }

  int fileno() {
    return call([this] { return own().fd(); });
  }

 private:
  // The two series of loans.
  static constexpr std::uint64_t message_loans = 0;
  static constexpr std::uint64_t region_loans = 1;

  SenderHandle(const Group& group, const SenderOptions& options)
      : StreamEndOf("the sender",
                    without_gil([&] { return std::make_shared<StreamSender>(group, options); })),
        min_receivers_(options.min_receivers) {}

  /// After message `index` of a batch was refused. Throws unless the window was only full.
  void wait_for_room(const SendResult& result, Duration slice, std::size_t index,
                     std::span<const Bytes> batch) {
    if (result.status == Status::closed) {
      check_failure();
      if (finishing_) throw Error(Status::closed, "the stream has been finished");
    }
    if (result.status != Status::queue_full) throw refusal(result, index, batch);
    own().wait_writable(slice);
  }

  std::uint64_t give_back_released() {
    const std::uint64_t count = without_gil([this] { return own().released(); });
    give_back(message_loans, 0, count);
    return count;
  }

  template <typename Until>
  bool wait_and_give_back(py::handle timeout, Until until) {
    const bool done = wait_until(timeout, until);
    if (has_loans()) released();
    return done;
  }

  std::size_t min_receivers_;
  std::uint64_t sent_ = 0;  // The number of the next message.
  bool finishing_ = false;
};

}  // namespace

void bind_stream_sender(py::module_& module) {
  py::class_<SenderHandle, StreamEnd>(module, "StreamSender")
      .def(py::init<py::handle, const py::dict&>())
      .def("send", &SenderHandle::send)
      .def("send_batch", &SenderHandle::send_batch)
      .def("register_memory", &SenderHandle::register_memory)
      .def("released", &SenderHandle::released)
      .def("wait_released", &SenderHandle::wait_released)
      .def("flush", &SenderHandle::flush)
      .def("push", &SenderHandle::push)
      .def("finish", &SenderHandle::finish)
      .def("wait_finished", &SenderHandle::wait_finished)
      .def("has_quorum", &SenderHandle::has_quorum)
      .def("receivers", &SenderHandle::receivers)
      .def("evict", &SenderHandle::evict)
      .def("next_event", &SenderHandle::next_event)
      .def("fileno", &SenderHandle::fileno);
}

}  // namespace verbcast::python
