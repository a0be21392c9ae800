// Encrypts what a launcher and an agent tell each other.
//
// ssh does that already, but srun and rsh carry standard input in the clear, and with it the key
// of a transfer. So the two agree on keys by ephemeral X25519 (RFC 7748) and HKDF (RFC 5869), and
// seal each message with ChaCha20-Poly1305. That stops an eavesdropper. Only the remote shell can
// vouch for who is at the other end.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <openssl/types.h>

namespace cli::launch {

using Octets = std::vector<std::uint8_t>;

/// Every call throws std::runtime_error if OpenSSL refuses.
class SessionCipher {
 public:
  SessionCipher();

  [[nodiscard]] Octets public_key() const;
  void agree(const Octets& peers_public_key);

  /// These two require agree(). Messages must be opened in the order in which they were sealed.
  Octets seal(Octets message);
  Octets open(Octets message);

 private:
  struct Direction {
    std::array<std::uint8_t, 32> key{};
    std::uint64_t messages = 0;  // The next nonce.
  };

  static void apply(Direction& direction, bool sealing, std::span<std::uint8_t> text_and_tag);

  std::shared_ptr<EVP_PKEY> own_;
  Direction outgoing_;
  Direction incoming_;
};

}  // namespace cli::launch
