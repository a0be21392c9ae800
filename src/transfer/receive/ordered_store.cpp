#include "transfer/receive/ordered_store.hpp"

namespace verbcast::transfer {

OrderedStore::OrderedStore(Destination& destination, const StoreContext& context)
    : destination_(destination), context_(context) {
  destination.begin(context.offer.kind == Offer::Kind::pipe ? std::nullopt
                                                            : std::optional(context.offer.size));
}

void OrderedStore::take(const Piece& piece) {
  if (context_.offer.kind == Offer::Kind::pipe) {
    if (piece.kind != Piece::Kind::data || piece.chunk != written_) fail_as_foreign();
    taken_ += piece.bytes.size();
    return write(piece.bytes);
  }
  const Entry& file = context_.manifest[file_of(piece, context_.manifest)];
  const ByteRange place = file.bytes_of(piece.chunks());
  if (piece.kind == Piece::Kind::sum || written_ < place.first || written_ >= place.end) return;
  // The last piece of a file is always sealed, which is what makes the whole of it good.
  if (place.end == file.size && !piece.sealed) fail_as_foreign();
  Bytes rest = piece.bytes;
  taken_ += rest.size();
  if (piece.kind == Piece::Kind::data) {
    for_each_run(piece.extent, place.size(), [&](std::size_t offset, std::size_t size) {
      write_zeros_until(place.first + offset);
      write(rest.first(size));
      rest = rest.subspan(size);
    });
  }
  write_zeros_until(place.end);
}

void OrderedStore::write(Bytes bytes) {
  destination_.write(bytes);
  written_ += bytes.size();
}

void OrderedStore::write_zeros_until(std::uint64_t end) {
  if (written_ >= end) return;
  const std::vector<std::byte> zeros(std::min<std::uint64_t>(end - written_, chunk_size));
  while (written_ < end) {
    write(Bytes(zeros).first(std::min<std::uint64_t>(end - written_, zeros.size())));
    context_.pulse();
  }
}

void OrderedStore::tell(Needs& needs) {
  needs.in_order = true;
  needs.data.insert({chunks_in(written_), context_.manifest.chunks()});
  needs.work_left = needs.data.size();
}

void OrderedStore::finish(const Finish& finish) {
  // A file that was whole before it changed is a good copy of what it was.
  const bool is_sealed = context_.offer.kind == Offer::Kind::file && written_ > 0;
  if (written_ != finish.size || (!finish.flaw.empty() && !is_sealed)) fail_for_flaw(finish, false);
  context_.will_sync();
  for (std::string& warning : destination_.commit())
    context_.raise(TransferEvent::Kind::warning, std::move(warning));
}

}  // namespace verbcast::transfer
