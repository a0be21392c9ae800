// What the ends of streams and of file transfers have in common.
#pragma once

#include "handle.hpp"

namespace verbcast::python {

class StreamEnd : public Member {
 public:
  virtual void wait_joined(py::handle timeout) = 0;
  virtual py::object id() = 0;
  virtual py::object counters() = 0;
  virtual py::object key_mismatch() = 0;

 protected:
  using Member::Member;
};

/// `Object` is a StreamSender or a StreamReceiver, or has one as its stream().
template <typename Object, typename Base = StreamEnd>
class StreamEndOf : public Base {
 public:
  void wait_joined(py::handle timeout) final {
    this->wait_for_join(
        timeout, [this]() -> const Membership& { return join(); },
        [this](Duration slice) { stream().wait_joined(slice); });
  }
  py::object id() final {
    return to_python(this->call([this] { return stream().id(); }));
  }
  py::object counters() final {
    return to_python(this->call([this] { return stream().counters(); }));
  }
  py::object key_mismatch() final {
    return to_python(this->call([this] { return stream().key_mismatch(); }));
  }

 protected:
  using Base::Base;

  [[nodiscard]] Object& own() const { return this->template object<Object>(); }
  [[nodiscard]] auto& stream() const {
    if constexpr (requires(Object& owner) { owner.stream(); }) {
      return own().stream();
    } else {
      return own();
    }
  }

  /// Throws the Error with which the stream has failed, if it has. Its waits only return false.
  void check_failure() const {
    try {
      stream().wait_joined({});
    } catch (const Error& error) {
      if (error.status() != Status::timed_out || join().state() > Membership::State::joined) throw;
    }
  }

  /// For the library's waits that return false at their timeout.
  template <typename Until>
  bool wait_until(py::handle timeout, Until until) {
    return this->wait(Deadline(timeout), [&](Duration slice) {
      const NoGil released;
      if (until(slice)) return true;
      check_failure();
      return false;
    });
  }

 private:
  [[nodiscard]] const Endpoint& endpoint() const final { return stream().endpoint(); }
  [[nodiscard]] const Membership& join() const final { return stream().membership(); }
  [[nodiscard]] std::string diagnose() const final { return stream().diagnosis(); }
};

}  // namespace verbcast::python
