#include "module.hpp"

#include "errand.hpp"
#include "handle.hpp"

namespace verbcast::python {
namespace {

void bind_interfaces(py::module_& module) {
  module.def("list_interfaces", [] { return to_python(without_gil(list_interfaces)); });
  module.def("list_networks", [] { return to_python(without_gil(list_networks)); });
  module.def("find_interface", [](py::handle name) {
    const std::string text = to_text(name, "name");
    return to_python(without_gil([&] { return find_interface(text); }));
  });
}

void bind_keys(py::module_& module) {
  module.def("parse_key",
             [](py::handle text) { return copy_of(Key::parse(to_text(text, "text")).bytes()); });
  module.def("load_key", [](const py::bytes& name) {
    const auto key = Errand::run(
        [path = to_path(name)](Errand&) { return std::make_shared<Key>(Key::load(path)); });
    return copy_of(static_cast<const Key*>(key.get())->bytes());
  });
}

}  // namespace
}  // namespace verbcast::python

PYBIND11_MODULE(_native, module) {
  using namespace verbcast::python;
  import_records();
  module.def("version", verbcast::version);
  for (const auto bind :
       {bind_interfaces, bind_keys, bind_log, bind_buffers, bind_handles, bind_endpoint,
        bind_stream_sender, bind_stream_receiver, bind_team, bind_transfers})
    bind(module);
}
