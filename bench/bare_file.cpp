// The ceiling for a file on `udp`: an offload loop with one copy and one sum at each end, and no
// repair, rate control or framing.
//
//     bare_file send one-sum|all-sums ADDRESS FILE
//     bare_file receive one-sum|all-sums ADDRESS
//
// The one sum is a CRC of each packet. With all-sums it does what a safe copy in RoCE frames must
// instead: it reads the file, which a mapping cannot do safely, hashes it at each end, and makes
// the ICRC.
//
// ADDRESS is this host's. A receiver prints a line once it has joined. At the end it prints the
// bytes that came, and the time of the last on CLOCK_MONOTONIC.
#include <arpa/inet.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>
#endif

#include <cstring>
#include <filesystem>
#include <iostream>
#include <vector>

#include "../src/base/vector_state.hpp"
#include "transport.hpp"

namespace {

using bench::require;

constexpr int frame_size = 1472;
constexpr std::size_t call_size = std::size_t{44} * frame_size;

sockaddr_in group() { return {AF_INET, htons(5000), {inet_addr("239.1.0.1")}, {}}; }

template <typename Value>
void set(int fd, int level, int name, const Value& value) {
  require(setsockopt(fd, level, name, &value, sizeof value) == 0, "setsockopt");
}

void sum_frames(unsigned char* frames, std::size_t size, bool as_icrc = false) {
  for (std::size_t at = 0; at < size; at += frame_size) {
    const std::size_t count = std::min<std::size_t>(frame_size, size - at);
    as_icrc ? crc32_gzip_refl(0, frames + at, count)
            : crc32_iscsi(frames + at, static_cast<int>(count), 0);
  }
  verbcast::detail::clear_upper_vector_halves();
}

void send(int fd, in_addr address, const std::string& path, XXH3_state_t* hash) {
  set(fd, IPPROTO_IP, IP_MULTICAST_IF, address);
  set(fd, SOL_UDP, UDP_SEGMENT, frame_size);
  const std::size_t size = std::filesystem::file_size(path);
  const int input = open(path.c_str(), O_RDONLY);
  const void* const file = mmap(nullptr, size, PROT_READ, MAP_SHARED, input, 0);
  require(file != MAP_FAILED, "mmap");
  const sockaddr_in to = group();
  std::vector<unsigned char> frames(call_size);
  for (std::size_t at = 0; at < size; at += call_size) {
    const std::size_t count = std::min(call_size, size - at);
    if (hash == nullptr) {
      std::memcpy(frames.data(), static_cast<const char*>(file) + at, count);
    } else {
      require(read(input, frames.data(), count) > 0, "read");
      XXH3_128bits_update(hash, frames.data(), count);
    }
    sum_frames(frames.data(), count, hash != nullptr);
    require(
        sendto(fd, frames.data(), count, 0, reinterpret_cast<const sockaddr*>(&to), sizeof to) > 0,
        "sendto");
  }
}

void receive(int fd, in_addr address, XXH3_state_t* hash) {
  const sockaddr_in from = group();
  set(fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
  set(fd, SOL_UDP, UDP_GRO, 1);
  set(fd, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 300'000});
  require(bind(fd, reinterpret_cast<const sockaddr*>(&from), sizeof from) == 0, "bind");
  set(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, ip_mreq{from.sin_addr, address});
  std::cout << "joined\n" << std::flush;
  std::vector<unsigned char> frames(65536);
  std::vector<unsigned char> chunks(4 * frames.size());
  std::size_t bytes = 0;
  std::chrono::duration<double> last{};
  for (std::size_t call = 0, silences = 0; silences < (bytes == 0 ? 100 : 1); ++call) {
    const ssize_t got = recv(fd, frames.data(), frames.size(), 0);
    silences = got > 0 ? 0 : silences + 1;
    if (got <= 0) continue;
    const auto size = static_cast<std::size_t>(got);
    if (hash == nullptr) sum_frames(frames.data(), size);
    std::memcpy(&chunks[call % 4 * frames.size()], frames.data(), size);
    asm volatile("" : : "r"(chunks.data()) : "memory");
    if (hash != nullptr) XXH3_128bits_update(hash, &chunks[call % 4 * frames.size()], size);
    bytes += size;
    last = std::chrono::steady_clock::now().time_since_epoch();
  }
  std::cout << bytes << ' ' << std::fixed << last.count() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const int fd = socket(AF_INET, SOCK_DGRAM, 0);
  const in_addr address{inet_addr(words.at(3).c_str())};
  XXH3_state_t* const hash = words.at(2) == "all-sums" ? XXH3_createState() : nullptr;
  if (hash != nullptr) XXH3_128bits_reset(hash);
  words.at(1) == "send" ? send(fd, address, words.at(4), hash) : receive(fd, address, hash);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "bare_file: " << error.what() << '\n';
  return 1;
}
