// File transfers. The library's run() blocks, and its callbacks stand in for a wait's slices.
#include <deque>

#include "errand.hpp"
#include "module.hpp"
#include "stream_end.hpp"

namespace verbcast::python {
namespace {

/// The library takes its callbacks at the opening, and Python gives them to run(). Events wait here
/// for the thread in run(), since another thread's give_up() may raise one.
struct Callbacks {
  std::deque<TransferEvent> events;
  const KeepGoing* keep_going = nullptr;
};

template <typename Options>
void connect(Options& options, const std::shared_ptr<Callbacks>& callbacks) {
  options.on_event = [callbacks](const TransferEvent& each) { callbacks->events.push_back(each); };
  options.keep_going = [callbacks] {
    return callbacks->keep_going == nullptr || (*callbacks->keep_going)();
  };
}

class TransferHandle : public StreamEnd {
 public:
  /// False at the timeout.
  bool run(py::handle timeout, py::handle on_event, py::handle on_progress) {
    const Deadline deadline(timeout);
    for (const py::handle each : {on_event, on_progress}) {
      if (!each.is_none() && PyCallable_Check(each.ptr()) == 0)
        wrong_type("a callback", "callable", each);
    }
    const Call turn(*this);
    if (std::exchange(has_run_, true))
      throw Error(Status::closed, "a transfer runs only once; open another");

    const auto report = [&](const std::deque<TransferEvent>& events) {
      if (on_event.is_none()) return;
      for (const TransferEvent& each : events) call_python(on_event, to_python(each));
    };
    // Python's exceptions must not pass through the library, so they wait for it to stop.
    std::exception_ptr raised;
    std::exception_ptr failure;
    bool done = false;
    {
      NoGil released;
      const KeepGoing keep_going = [&] {
        const std::deque events = std::exchange(callbacks_->events, {});
        const auto in_python = [&] {
          check_signals();
          report(events);
          require_open();
          if (!on_progress.is_none()) call_python(on_progress, progress());
        };
        if (!raised) turn.pause([&] { released.with_gil([&] { raised = attempt(in_python); }); });
        return !raised && !deadline.has_passed();
      };
      callbacks_->keep_going = &keep_going;
      failure = attempt([&] { done = run_to_end_or_stop(); });
      callbacks_->keep_going = nullptr;
    }
    if (failure) after_failure();
    if (raised) std::rethrow_exception(raised);
    report(std::exchange(callbacks_->events, {}));
    if (failure) std::rethrow_exception(failure);
    return done;
  }

  virtual py::object progress() = 0;

 protected:
  using Open = std::function<std::shared_ptr<void>(const std::shared_ptr<Callbacks>&)>;

  TransferHandle(const char* what, const Open& open,
                 std::shared_ptr<Callbacks> callbacks = std::make_shared<Callbacks>())
      : StreamEnd(what, open(callbacks)), callbacks_(std::move(callbacks)) {}

 private:
  virtual bool run_library() = 0;
  virtual void after_failure() {}

  bool run_to_end_or_stop() {
    try {
      return run_library();
    } catch (const Error& error) {
      if (error.status() != Status::queue_full) throw;
      return false;  // It was stopped while nothing read the output.
    }
  }

  static std::exception_ptr attempt(const std::function<void()>& function) {
    try {
      function();
      return nullptr;
    } catch (const std::exception&) {
      return std::current_exception();
    }
  }

  std::shared_ptr<Callbacks> callbacks_;
  bool has_run_ = false;
};

template <typename Object>
class TransferOf : public StreamEndOf<Object, TransferHandle> {
 public:
  py::object progress() final {
    return to_python(this->call([this] { return this->own().progress(); }));
  }

 protected:
  using StreamEndOf<Object, TransferHandle>::StreamEndOf;

 private:
  bool run_library() final { return this->own().run(); }
};

class FileSenderHandle final : public TransferOf<FileSender> {
 public:
  FileSenderHandle(const py::bytes& source, py::handle group, const py::dict& keywords)
      : TransferOf("the sender", [&](const std::shared_ptr<Callbacks>& callbacks) {
          return open(to_path(source), to_group(group), Keywords(keywords), callbacks);
        }) {}

  py::object members() {
    return to_python(call([this] { return own().members(); }));
  }

  void expect(py::handle receivers) {
    const std::size_t count = to_unsigned(receivers, "receivers");
    call([&] { own().expect(count); });
  }

  void give_up(py::handle of_receiver, py::handle why) {
    const std::string name = to_text(of_receiver, "name");
    const std::string reason = to_text(why, "reason");
    call([&] { own().give_up(name, reason); });
  }

 private:
  static std::shared_ptr<void> open(const std::string& path, const Group& group, Keywords given,
                                    const std::shared_ptr<Callbacks>& callbacks) {
    FileSenderOptions options;
    given.read("receivers", options.receivers);
    given.read("min_receivers", options.min_receivers);
    given.read("wait", options.wait);
    given.read("label", options.label);
    given.read("checksum", options.checksum);
    given.read_last(options.stream);
    connect(options, callbacks);
    return Errand::run([=](Errand& errand) {
      return std::make_shared<FileSender>(
          TransferSource(path, [&] { return !errand.is_abandoned(); }), group, options);
    });
  }
};

class FileReceiverHandle final : public TransferOf<FileReceiver> {
 public:
  FileReceiverHandle(const py::bytes& path, py::handle group, const py::dict& keywords)
      : TransferOf("the receiver", [&](const std::shared_ptr<Callbacks>& callbacks) {
          return open(to_path(path), to_group(group), Keywords(keywords), callbacks);
        }) {}

  py::object changes() {
    return to_python(call([this] { return own().changes(); }));
  }

 private:
  static std::shared_ptr<void> open(const std::string& path, const Group& group, Keywords given,
                                    const std::shared_ptr<Callbacks>& callbacks) {
    FileReceiverOptions options;
    given.read("label", options.label);
    given.read("delete_extra", options.delete_extra);
    given.read("dry_run", options.dry_run);
    given.read("mirror", options.mirror);
    given.read_last(options.stream);
    connect(options, callbacks);
    return Errand::run(
        [=](Errand&) { return std::make_shared<FileReceiver>(path, group, options); });
  }

  // If it failed while it opened its stream again, it has none that may be used.
  void after_failure() override { close(); }
};

}  // namespace

void bind_transfers(py::module_& module) {
  py::class_<TransferHandle, StreamEnd>(module, "Transfer")
      .def("run", &TransferHandle::run)
      .def("progress", &TransferHandle::progress);
  py::class_<FileSenderHandle, TransferHandle>(module, "FileSender")
      .def(py::init<const py::bytes&, py::handle, const py::dict&>())
      .def("members", &FileSenderHandle::members)
      .def("expect", &FileSenderHandle::expect)
      .def("give_up", &FileSenderHandle::give_up);
  py::class_<FileReceiverHandle, TransferHandle>(module, "FileReceiver")
      .def(py::init<const py::bytes&, py::handle, const py::dict&>())
      .def("changes", &FileReceiverHandle::changes);
}

}  // namespace verbcast::python
