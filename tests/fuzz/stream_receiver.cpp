// Data, parity and heartbeats, as a stream's receiver handles and delivers them.
#include "stream_rig.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbcast::fuzz::run_stream({data, size}, verbcast::fuzz::Victim::receiver);
  return 0;
}
