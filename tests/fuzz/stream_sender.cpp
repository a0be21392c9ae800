// Reports, as a stream's sender handles them.
#include "stream_rig.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbcast::fuzz::run_stream({data, size}, verbcast::fuzz::Victim::sender);
  return 0;
}
