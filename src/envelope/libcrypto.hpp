// OpenSSL's libcrypto, loaded when the first key is used. A program without a key never pays for
// it, and the preloaded libraries do not put the system's copy ahead of one that a program brings.
#pragma once

#include <openssl/core_dispatch.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/provider.h>

#define VERBCAST_CRYPTO_FUNCTIONS(EACH) \
  EACH(EVP_CIPHER_fetch)                \
  EACH(EVP_CIPHER_get0_provider)        \
  EACH(EVP_KDF_CTX_free)                \
  EACH(EVP_KDF_CTX_new)                 \
  EACH(EVP_KDF_derive)                  \
  EACH(EVP_KDF_fetch)                   \
  EACH(OPENSSL_init_crypto)             \
  EACH(OSSL_PROVIDER_get0_provider_ctx) \
  EACH(OSSL_PROVIDER_query_operation)

namespace verbcast::detail {

struct Libcrypto {
  /// AES-256-GCM, as the provider that OpenSSL's configuration chose offers it; see
  /// provider-cipher(7). The EVP functions call the same ones, but look up parameters by name for
  /// each packet, which costs a sixth more at 1,400 bytes.
  struct Cipher {
    void* provider = nullptr;
    OSSL_FUNC_cipher_newctx_fn* new_context = nullptr;
    OSSL_FUNC_cipher_freectx_fn* free_context = nullptr;
    OSSL_FUNC_cipher_encrypt_init_fn* encrypt_init = nullptr;
    OSSL_FUNC_cipher_decrypt_init_fn* decrypt_init = nullptr;
    OSSL_FUNC_cipher_update_fn* update = nullptr;
    OSSL_FUNC_cipher_final_fn* finish = nullptr;
    OSSL_FUNC_cipher_get_ctx_params_fn* get_parameters = nullptr;
  };

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define VERBCAST_CRYPTO_MEMBER(name) decltype(&::name) name = nullptr;
  VERBCAST_CRYPTO_FUNCTIONS(VERBCAST_CRYPTO_MEMBER)
#undef VERBCAST_CRYPTO_MEMBER
  Cipher gcm{};
  EVP_KDF* hkdf = nullptr;
};

/// Throws Error if the library, or one of its algorithms, is missing.
const Libcrypto& libcrypto();

}  // namespace verbcast::detail
