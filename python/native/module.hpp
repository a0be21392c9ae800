// The parts of verbcast._native. python/verbcast/_native.pyi lists what they define.
#pragma once

#include "interpreter.hpp"

namespace verbcast::python {

void bind_buffers(py::module_& module);
void bind_handles(py::module_& module);
void bind_endpoint(py::module_& module);
void bind_stream_sender(py::module_& module);
void bind_stream_receiver(py::module_& module);
void bind_team(py::module_& module);
void bind_transfers(py::module_& module);
void bind_log(py::module_& module);

}  // namespace verbcast::python
