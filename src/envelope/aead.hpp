// The two primitives that the envelope takes from OpenSSL.
#pragma once

#include <array>
#include <memory>

#include <verbcast/datagram.hpp>
#include <verbcast/key.hpp>

namespace verbcast::detail {

struct Libcrypto;

/// HKDF with SHA-256 (RFC 5869). `purpose` is its info, and `salt` must not be empty. Throws Error.
Key derive_key(const Key& secret, Bytes salt, std::string_view purpose);

/// AES-256-GCM, with no associated data. Only the constructor allocates.
class Aead {
 public:
  using Nonce = std::array<std::byte, 12>;
  static constexpr std::size_t tag_size = 16;

  /// Both throw Error.
  explicit Aead(const Key& key);
  void set_key(const Key& key);

  /// Writes the ciphertext and then the tag to `out`, which may be where `plain` begins. A nonce
  /// must never serve two texts under one key. False if OpenSSL has failed.
  [[nodiscard]] bool encrypt(const Nonce& nonce, Bytes plain, std::byte* out) noexcept;
  /// `sealed` ends in its tag. On false it is not authentic, and what `out` holds must not be used.
  [[nodiscard]] bool decrypt(const Nonce& nonce, Bytes sealed, std::byte* out) noexcept;

 private:
  bool transform(Bytes in, std::byte* out) noexcept;

  const Libcrypto& library_;
  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace verbcast::detail
