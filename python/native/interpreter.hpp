// Letting go of the GIL, and running Python code from C++, in ways that survive interpreter exit.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <utility>

namespace verbcast::python {

namespace py = pybind11;

/// Runs a call of Python's C API that may take the GIL.
///
/// Up to version 3.13, an exiting interpreter ends a daemon thread that asks for the GIL with
/// pthread_exit(). That would unwind our frames, and run their destructors without the GIL. This
/// parks the thread for good instead, as version 3.14 does.
template <typename Function>
[[gnu::noinline]] auto parking_at_exit(Function function) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) ::pause();
    }
  } guard;
  const auto result = function();
  guard.returned = true;
  return result;
}

inline bool interpreter_is_exiting() noexcept {
#if PY_VERSION_HEX >= 0x030d0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

/// Does without the GIL for as long as it lives.
class NoGil {
 public:
  NoGil() noexcept : thread_(PyEval_SaveThread()) {}
  NoGil(const NoGil&) = delete;
  NoGil& operator=(const NoGil&) = delete;
  ~NoGil() { take_back(); }

  /// For a callback from the library. `function` must not throw.
  template <typename Function>
  void with_gil(Function function) {
    take_back();
    function();
    thread_ = PyEval_SaveThread();
  }

 private:
  void take_back() {
    parking_at_exit([this] { return PyEval_RestoreThread(thread_), true; });
  }

  PyThreadState* thread_;
};

template <typename Function>
auto without_gil(const Function& function) {
  const NoGil released;
  return function();
}

/// Owns the result of a call of Python's C API, or throws that call's exception.
inline py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object call_python(py::handle function, py::handle argument) {
  return checked(
      parking_at_exit([&] { return PyObject_CallOneArg(function.ptr(), argument.ptr()); }));
}

/// Runs the handlers of pending signals, and throws what they raise, such as KeyboardInterrupt.
inline void check_signals() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace verbcast::python
