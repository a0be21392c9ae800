#include "envelope/aead.hpp"

#include <openssl/core_names.h>

#include "base/errors.hpp"
#include "envelope/libcrypto.hpp"

namespace verbcast::detail {
namespace {

const unsigned char* octets(const std::byte* bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes);
}
unsigned char* octets(std::byte* bytes) noexcept { return reinterpret_cast<unsigned char*>(bytes); }

/// OpenSSL has one type for what it reads and what it writes. An empty one ends a list.
OSSL_PARAM parameter(const char* name, Bytes value,
                     unsigned type = OSSL_PARAM_OCTET_STRING) noexcept {
  return {name, type, const_cast<std::byte*>(value.data()), value.size(), SIZE_MAX};
}

}  // namespace

Key derive_key(const Key& secret, Bytes salt, std::string_view purpose) {
  const Libcrypto& library = libcrypto();
  const std::unique_ptr<EVP_KDF_CTX, void (*)(EVP_KDF_CTX*)> context(
      library.EVP_KDF_CTX_new(library.hkdf), library.EVP_KDF_CTX_free);
  const std::array parameters{
      parameter(OSSL_KDF_PARAM_DIGEST, as_bytes("SHA256"), OSSL_PARAM_UTF8_STRING),
      parameter(OSSL_KDF_PARAM_KEY, secret.bytes()), parameter(OSSL_KDF_PARAM_SALT, salt),
      parameter(OSSL_KDF_PARAM_INFO, as_bytes(purpose)), OSSL_PARAM{}};
  Key::Material derived{};
  if (!context || library.EVP_KDF_derive(context.get(), octets(derived.data()), derived.size(),
                                         parameters.data()) != 1)
    throw Error(Status::system, "OpenSSL cannot derive a key with HKDF and SHA-256");
  return Key(derived);
}

Aead::Aead(const Key& key)
    : library_(libcrypto()),
      context_(library_.gcm.new_context(library_.gcm.provider), library_.gcm.free_context) {
  set_key(key);
}

// GCM runs AES forwards in both directions, so one key schedule serves both.
void Aead::set_key(const Key& key) {
  if (!context_ || library_.gcm.encrypt_init(context_.get(), octets(key.bytes().data()), Key::size,
                                             nullptr, 0, nullptr) != 1)
    throw Error(Status::system, "OpenSSL cannot set up AES-256-GCM");
}

bool Aead::transform(Bytes in, std::byte* out) noexcept {
  std::size_t written = 0;
  return library_.gcm.update(context_.get(), octets(out), &written, in.size(), octets(in.data()),
                             in.size()) == 1 &&
         library_.gcm.finish(context_.get(), octets(out + written), &written, 0) == 1;
}

bool Aead::encrypt(const Nonce& nonce, Bytes plain, std::byte* out) noexcept {
  std::array tag{parameter(OSSL_CIPHER_PARAM_AEAD_TAG, {out + plain.size(), tag_size}),
                 OSSL_PARAM{}};
  return library_.gcm.encrypt_init(context_.get(), nullptr, 0, octets(nonce.data()), nonce.size(),
                                   nullptr) == 1 &&
         transform(plain, out) && library_.gcm.get_parameters(context_.get(), tag.data()) == 1;
}

bool Aead::decrypt(const Nonce& nonce, Bytes sealed, std::byte* out) noexcept {
  if (sealed.size() < tag_size) return false;
  const std::array tag{parameter(OSSL_CIPHER_PARAM_AEAD_TAG, sealed.last(tag_size)), OSSL_PARAM{}};
  return library_.gcm.decrypt_init(context_.get(), nullptr, 0, octets(nonce.data()), nonce.size(),
                                   tag.data()) == 1 &&
         transform(sealed.first(sealed.size() - tag_size), out);
}

}  // namespace verbcast::detail
