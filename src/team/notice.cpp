#include "team/notice.hpp"

#include "stream/codec.hpp"

namespace verbcast::detail {
namespace {

void notice_layout(auto& wire, auto& notice) {
  wire.field(notice.stream);
  wire.field(notice.addressee);
  wire.field(notice.collectives);
  wire.field(notice.messages);
  wire.field(notice.reason);
}

}  // namespace

void write(const Notice& notice, std::vector<std::byte>& packet) {
  FieldWriter writer({PacketType::notice, notice.flags, 0, tag_of(notice.stream)}, packet);
  notice_layout(writer, notice);
  writer.seal();
}

bool read(Bytes packet, Notice& notice) {
  FieldReader reader(packet, PacketType::notice);
  notice.flags = reader.header().flags;
  notice_layout(reader, notice);
  return reader.intact() && notice.reason.size() <= Notice::max_reason_size;
}

}  // namespace verbcast::detail
