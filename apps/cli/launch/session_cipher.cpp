#include "session_cipher.hpp"

#include <stdexcept>
#include <string>

#include <openssl/evp.h>
#include <openssl/kdf.h>

namespace cli::launch {
namespace {

constexpr int x25519_size = 32;
constexpr int tag_size = 16;

using KeyContext = std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)>;

void require_openssl(bool succeeded, const char* action) {
  if (!succeeded) throw std::runtime_error(std::string("OpenSSL cannot ") + action);
}

/// The key of one direction, which the public key of its sender tells from the other.
void derive_direction(const Octets& secret, const Octets& senders, std::span<std::uint8_t> key) {
  const KeyContext hkdf(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr), EVP_PKEY_CTX_free);
  std::size_t size = key.size();
  require_openssl(hkdf && EVP_PKEY_derive_init(hkdf.get()) > 0 &&
                      EVP_PKEY_CTX_set_hkdf_md(hkdf.get(), EVP_sha256()) > 0 &&
                      EVP_PKEY_CTX_set1_hkdf_key(hkdf.get(), secret.data(), x25519_size) > 0 &&
                      EVP_PKEY_CTX_add1_hkdf_info(hkdf.get(), senders.data(), x25519_size) > 0 &&
                      EVP_PKEY_derive(hkdf.get(), key.data(), &size) > 0,
                  "derive a key with HKDF");
}

}  // namespace

SessionCipher::SessionCipher()
    : own_(EVP_PKEY_Q_keygen(nullptr, nullptr, "X25519"), EVP_PKEY_free) {
  require_openssl(own_ != nullptr, "make an X25519 key");
}

Octets SessionCipher::public_key() const {
  Octets key(x25519_size);
  std::size_t size = key.size();
  require_openssl(EVP_PKEY_get_raw_public_key(own_.get(), key.data(), &size) > 0, "export a key");
  return key;
}

void SessionCipher::agree(const Octets& peers_public_key) {
  const std::shared_ptr<EVP_PKEY> peer(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, peers_public_key.data(),
                                  peers_public_key.size()),
      EVP_PKEY_free);
  const KeyContext exchange(EVP_PKEY_CTX_new(own_.get(), nullptr), EVP_PKEY_CTX_free);
  Octets secret(x25519_size);
  std::size_t size = secret.size();
  require_openssl(peer && exchange && EVP_PKEY_derive_init(exchange.get()) > 0 &&
                      EVP_PKEY_derive_set_peer(exchange.get(), peer.get()) > 0 &&
                      EVP_PKEY_derive(exchange.get(), secret.data(), &size) > 0,
                  "agree on a key with the other end");
  derive_direction(secret, public_key(), outgoing_.key);
  derive_direction(secret, peers_public_key, incoming_.key);
}

Octets SessionCipher::seal(Octets message) {
  message.resize(message.size() + tag_size);
  apply(outgoing_, true, message);
  return message;
}

Octets SessionCipher::open(Octets message) {
  require_openssl(message.size() >= tag_size, "open a message that is cut short");
  apply(incoming_, false, message);
  message.resize(message.size() - tag_size);
  return message;
}

void SessionCipher::apply(Direction& direction, bool sealing,
                          std::span<std::uint8_t> text_and_tag) {
  std::array<std::uint8_t, 12> nonce{};
  for (std::size_t i = 0; i < sizeof direction.messages; ++i)
    nonce[i] = static_cast<std::uint8_t>(direction.messages >> (8 * i));
  ++direction.messages;

  const std::shared_ptr<EVP_CIPHER_CTX> owner(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* const aead = owner.get();
  std::uint8_t* const text = text_and_tag.data();
  std::uint8_t* const tag = text_and_tag.last(tag_size).data();
  int written = 0;
  require_openssl(
      aead != nullptr &&
          EVP_CipherInit(aead, EVP_chacha20_poly1305(), direction.key.data(), nonce.data(),
                         sealing ? 1 : 0) > 0 &&
          (sealing || EVP_CIPHER_CTX_ctrl(aead, EVP_CTRL_AEAD_SET_TAG, tag_size, tag) > 0) &&
          EVP_CipherUpdate(aead, text, &written, text, static_cast<int>(tag - text)) > 0 &&
          EVP_CipherFinal(aead, tag, &written) > 0 &&
          (!sealing || EVP_CIPHER_CTX_ctrl(aead, EVP_CTRL_AEAD_GET_TAG, tag_size, tag) > 0),
      sealing ? "seal a message" : "open a message, which was changed on its way");
}

}  // namespace cli::launch
