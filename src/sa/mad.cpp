#include "sa/mad.hpp"

#include <algorithm>
#include <bit>

#include "base/bytes.hpp"

namespace verbcast::detail::sa {
namespace {

constexpr std::size_t sa_header_size = offsetof(umad_sa_packet, data);
// Without the padding that takes it to a multiple of 8.
constexpr std::size_t record_size = offsetof(umad_sa_mcmember_record, pad);
static_assert(sizeof(umad_sa_packet) == sizeof(Mad) && sa_header_size == 56 && record_size == 52);

// By code.
constexpr std::array<std::uint32_t, 6> mtus{0, 256, 512, 1024, 2048, 4096};
constexpr std::array<std::uint32_t, 25> rates{
    0,       0,       2'500,  10'000,  30'000,  5'000,   20'000,   40'000,  60'000,
    80'000,  120'000, 14'000, 56'000,  112'000, 168'000, 25'000,   100'000, 200'000,
    300'000, 28'000,  50'000, 400'000, 600'000, 800'000, 1'200'000};

std::uint8_t code_in(std::span<const std::uint32_t> values, std::uint32_t value) noexcept {
  const auto found = std::ranges::find(values, value);
  return static_cast<std::uint8_t>(found == values.end() ? 0 : found - values.begin());
}

std::uint32_t value_in(std::span<const std::uint32_t> values, std::uint8_t field) noexcept {
  const std::size_t code = umad_sa_get_rate_mtu_or_life(field);
  return code < values.size() ? values[code] : 0;
}

umad_sa_mcmember_record to_wire(const Record& record) noexcept {
  const GroupRecord& group = record.group;
  umad_sa_mcmember_record wire{};
  std::ranges::copy(group.mgid.bytes, wire.mgid);
  std::ranges::copy(record.port.bytes, wire.portgid);
  wire.qkey = big_endian(static_cast<std::uint32_t>(group.qkey));
  wire.pkey = big_endian(static_cast<std::uint16_t>(group.pkey));
  wire.mtu = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, mtu_code(group.mtu));
  wire.rate = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, rate_code(group.rate_mbps));
  wire.tclass = group.traffic_class;
  wire.sl_flow_hop = big_endian(std::uint32_t{group.service_level} << 28 | group.flow_label << 8 |
                                group.hop_limit);
  wire.scope_state = umad_sa_mcm_set_scope_state(group.scope, record.states);
  return wire;
}

Record read_record(Bytes bytes) noexcept {
  umad_sa_mcmember_record wire{};
  std::memcpy(&wire, bytes.data(), record_size);
  Record record{.group = {.mgid = load<Gid>(wire.mgid),
                          .mlid = big_endian<std::uint16_t>(wire.mlid),
                          .qkey = QKey{big_endian<std::uint32_t>(wire.qkey)},
                          .pkey = PKey{big_endian<std::uint16_t>(wire.pkey)},
                          .mtu = value_in(mtus, wire.mtu),
                          .rate_mbps = value_in(rates, wire.rate),
                          .traffic_class = wire.tclass},
                .port = load<Gid>(wire.portgid)};
  GroupRecord& group = record.group;
  umad_sa_mcm_get_sl_flow_hop(wire.sl_flow_hop, &group.service_level, &group.flow_label,
                              &group.hop_limit);
  umad_sa_mcm_get_scope_state(wire.scope_state, nullptr, &record.states);
  group.scope = group.mgid.bytes[1] & 0xf;  // OpenSM's field is whatever the last request had.
  return record;
}

// What the first segment says the table has; 0 if it does not say. Its length counts the part of
// the SA header that every segment repeats.
std::size_t announced_size(const umad_rmpp_hdr& rmpp) noexcept {
  constexpr std::size_t repeated = sa_header_size - offsetof(umad_sa_packet, sm_key);
  constexpr std::size_t per_segment = repeated + UMAD_LEN_SA_DATA;
  constexpr unsigned active_and_first = 0x3;
  if ((rmpp.rmpp_rtime_flags & active_and_first) != active_and_first) return 0;
  const std::size_t length = big_endian<std::uint32_t>(rmpp.paylen_newwin);
  return length - std::min(length, (length + per_segment - 1) / per_segment * repeated);
}

void read_table(const umad_sa_packet& header, Bytes data, Reply& reply) {
  const std::size_t stride = std::size_t{big_endian<std::uint16_t>(header.attr_offset)} * 8;
  reply.cut = data.size() < announced_size(header.rmpp_hdr);
  if (stride == 0) return;
  for (; stride >= record_size && data.size() >= stride; data = data.subspan(stride)) {
    const Record record = read_record(data);
    if (record.group.mgid == Gid{}) return;  // The padding of a lone MAD.
    reply.records.push_back(record);
  }
  reply.cut |= !data.empty();
}

}  // namespace

std::uint8_t mtu_code(std::uint32_t bytes) noexcept { return code_in(mtus, bytes); }
std::uint8_t rate_code(std::uint32_t mbps) noexcept { return code_in(rates, mbps); }

bool Reply::answers(const Request& request) const noexcept {
  const int asked = request.method == UMAD_METHOD_SET ? int{UMAD_METHOD_GET} : request.method;
  if (method != (asked | UMAD_METHOD_RESP_MASK) || attribute != request.attribute) return false;
  const Gid& mgid = request.record.group.mgid;
  return mgid == Gid{} || records.empty() || records.front().group.mgid == mgid;
}

Mad write_request(const Request& request, std::uint32_t transaction) noexcept {
  umad_sa_packet packet{};
  packet.mad_hdr.base_version = UMAD_BASE_VERSION;
  packet.mad_hdr.mgmt_class = UMAD_CLASS_SUBN_ADM;
  packet.mad_hdr.class_version = UMAD_SA_CLASS_VERSION;
  packet.mad_hdr.method = request.method;
  packet.mad_hdr.tid = big_endian(std::uint64_t{transaction});
  packet.mad_hdr.attr_id = big_endian(request.attribute);
  store_big(packet.sm_key, request.sm_key);
  if (request.attribute == UMAD_SA_ATTR_MCMEMBER_REC) {
    const umad_sa_mcmember_record record = to_wire(request.record);
    packet.attr_offset = big_endian<std::uint16_t>(sizeof record / 8);
    packet.comp_mask = big_endian(request.mask);
    std::memcpy(packet.data, &record, sizeof record);
  }
  return std::bit_cast<Mad>(packet);
}

std::optional<Reply> read_reply(Bytes bytes) {
  if (bytes.size() < sa_header_size) return std::nullopt;
  umad_sa_packet packet{};
  std::memcpy(&packet, bytes.data(), sa_header_size);
  const umad_hdr& header = packet.mad_hdr;
  if (header.mgmt_class != UMAD_CLASS_SUBN_ADM || (header.method & UMAD_METHOD_RESP_MASK) == 0) {
    return std::nullopt;
  }
  // The upper half of a transaction id is the kernel's.
  Reply reply{.transaction = static_cast<std::uint32_t>(big_endian<std::uint64_t>(header.tid)),
              .method = header.method,
              .attribute = big_endian<std::uint16_t>(header.attr_id),
              .status = big_endian<std::uint16_t>(header.status)};
  if (reply.status != 0) return reply;
  const Bytes data = bytes.subspan(sa_header_size);
  if (header.method == UMAD_SA_METHOD_GET_TABLE_RESP) {
    read_table(packet, data, reply);
  } else if (data.size() < record_size) {
    return std::nullopt;
  } else if (reply.attribute == UMAD_ATTR_CLASS_PORT_INFO) {
    // Bit 12 of CapabilityMask2, which lies above the five bits of RespTimeValue.
    reply.has_send_only_full = (load_big<std::uint32_t>(&data[4]) >> (5 + 12) & 1) != 0;
  } else {
    reply.records.push_back(read_record(data));
    if (reply.records.front().group.mgid.bytes[0] != 0xff) return std::nullopt;
  }
  return reply;
}

}  // namespace verbcast::detail::sa
