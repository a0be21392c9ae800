#include "endpoint/keys.hpp"

#include "base/mgid.hpp"

namespace verbcast::detail {

EndpointKeys::EndpointKeys(Uplink& uplink, std::optional<QKey> given)
    : uplink_(uplink), qkey_(given), confirmed_(given.has_value()) {
  apply_qkey();
}

PKey EndpointKeys::pkey() const noexcept {
  const FabricConfig& config = uplink_.config();
  return config.interface.rdma ? config.interface.rdma->pkey : default_pkey;
}

void EndpointKeys::check_pkey(const Group& group) const {
  const auto wanted = group.pkey();
  if (!wanted || same_partition(*wanted, pkey())) return;
  throw make_error(
      Status::key_mismatch,
      "the group has the P_Key {:#x}, but {} has {:#x}; use an interface in the group's partition",
      static_cast<unsigned>(*wanted), uplink_.config().interface.name,
      static_cast<unsigned>(pkey()));
}

void EndpointKeys::adopt_qkey(QKey qkey, const Group& group, const char* cure) {
  if (!qkey_) {
    replace_qkey(qkey);
  } else if (*qkey_ != qkey) {
    throw make_error(Status::key_mismatch,
                     "{} has the Q_Key {:#x}, but this endpoint has {:#x}; {}",
                     group.with_qkey({}).to_string(), static_cast<std::uint32_t>(qkey),
                     static_cast<std::uint32_t>(*qkey_), cure);
  }
}

void EndpointKeys::replace_qkey(QKey qkey) {
  uplink_.fabric().set_qkey(qkey);
  qkey_ = qkey;
}

void EndpointKeys::apply_qkey() {
  if (qkey_) uplink_.fabric().set_qkey(*qkey_);
}

}  // namespace verbcast::detail
