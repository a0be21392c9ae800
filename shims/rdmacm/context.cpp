#include "context.hpp"

namespace standin {

Context::Context(Device& opened) : verbs_context{}, device(opened) {
  require(!device.removed(), ENODEV);
  sz = sizeof(verbs_context);
  context.device = &device;
  context.cmd_fd = -1;
  context.async_fd = session->events.fd();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  offer_queries(*this);
  offer_data_path(*this);
  offer_refusals(*this);

  watch_devices();
  current_devices();  // What changed before the watch began is no news to this context.
  device.report_to(session);
}

}  // namespace standin
