#include "buffer.hpp"

#include <cstring>

#include "arguments.hpp"
#include "module.hpp"

namespace verbcast::python {
namespace {

/// The object behind a memoryview from view_of().
struct LentBytes {
  SharedBuffer buffer;
  std::size_t size = 0;
};

// In the syntax of the struct module, with the names of fields between colons.
bool holds_python_objects(const char* format) noexcept {
  bool in_name = false;
  for (const char each : std::string_view(format != nullptr ? format : "")) {
    in_name = in_name != (each == ':');
    if (each == 'O' && !in_name) return true;
  }
  return false;
}

}  // namespace

Buffer::Buffer(py::handle object, const char* name, Access access) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) wrong_type(name, "a bytes-like object", object);
  // NumPy has no format for some dtypes, such as datetime64, and gives their bytes all the same.
  bool has_objects = false;
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_FULL_RO) == 0) {
    has_objects = holds_python_objects(view_.format);
  } else {
    PyErr_Clear();
    const py::object dtype = py::getattr(object, "dtype", py::none());
    has_objects = py::getattr(dtype, "hasobject", py::none()).ptr() == Py_True;
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_INDIRECT) != 0)
      throw py::error_already_set();
  }

  const char* fault = nullptr;
  if (has_objects) {
    fault = "holds pointers to Python objects, which mean nothing in another process";
  } else if (PyBuffer_IsContiguous(&view_, 'C') == 0) {
    fault = "is not C-contiguous; numpy.ascontiguousarray() or bytes() makes a copy that is";
  } else if (access == Access::write && view_.readonly != 0) {
    fault = "is read-only, and data is to be received into it";
  } else {
    return;
  }
  PyBuffer_Release(&view_);
  throw Error(Status::invalid_argument, fmt::format("{} {}", name, fault));
}

// This may free the object, and a PyTorch tensor lets go of the GIL as it is freed.
Buffer::~Buffer() {
  parking_at_exit([this] { return PyBuffer_Release(&view_), true; });
}

BufferBatch::BufferBatch(const py::tuple& objects, const char* name) {
  pieces_.reserve(objects.size());
  for (const py::handle each : objects) {
    if (PyBytes_CheckExact(each.ptr())) {
      pieces_.push_back(as_bytes(
          {PyBytes_AS_STRING(each.ptr()), static_cast<std::size_t>(PyBytes_GET_SIZE(each.ptr()))}));
    } else {
      pieces_.emplace_back(buffers_.emplace_back(std::make_unique<Buffer>(each, name))->memory());
    }
  }
}

py::object view_of(SharedBuffer buffer, std::size_t size) {
  return checked(PyMemoryView_FromObject(py::cast(LentBytes{std::move(buffer), size}).ptr()));
}

py::object copy_of(Bytes bytes) {
  constexpr std::size_t worth_releasing_the_gil = std::size_t{1} << 20;
  const auto size = static_cast<Py_ssize_t>(bytes.size());
  if (bytes.size() < worth_releasing_the_gil)
    return checked(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(bytes.data()), size));
  py::object copy = checked(PyBytes_FromStringAndSize(nullptr, size));
  char* const place = PyBytes_AS_STRING(copy.ptr());
  without_gil([&] { std::memcpy(place, bytes.data(), bytes.size()); });
  return copy;
}

void bind_buffers(py::module_& module) {
  py::class_<LentBytes>(module, "_LentBytes", py::buffer_protocol())
      .def_buffer([](const LentBytes& self) {
        return py::buffer_info(reinterpret_cast<std::uint8_t*>(self.buffer->memory().data()),
                               static_cast<py::ssize_t>(self.size));
      });
}

}  // namespace verbcast::python
