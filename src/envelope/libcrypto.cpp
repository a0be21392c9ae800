#include "envelope/libcrypto.hpp"

#include <dlfcn.h>

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

constexpr const char* libcrypto_name = "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
constexpr const char* gcm_name = "AES-256-GCM";

template <typename T>
T* needed(T* found, const char* name) {
  if (found != nullptr) return found;
  throw make_error(Status::unsupported,
                   "cannot encrypt: {} is missing; install OpenSSL 3, with its default provider",
                   name);
}

/// `table` ends with the id 0.
template <typename Function>
void find_function(const OSSL_DISPATCH* table, int id, Function*& function) {
  while (table->function_id != 0 && table->function_id != id) ++table;
  function = needed(reinterpret_cast<Function*>(table->function), gcm_name);
}

// The cipher and the provider's table are never given back, which keeps the provider loaded.
Libcrypto::Cipher find_gcm(const Libcrypto& library) {
  const OSSL_PROVIDER* const provider = library.EVP_CIPHER_get0_provider(
      needed(library.EVP_CIPHER_fetch(nullptr, gcm_name, nullptr), gcm_name));
  int may_change = 0;
  const OSSL_ALGORITHM* algorithm = needed(
      library.OSSL_PROVIDER_query_operation(provider, OSSL_OP_CIPHER, &may_change), gcm_name);
  // Each has a list of names, with colons between them.
  while (fmt::format(":{}:", needed(algorithm->algorithm_names, gcm_name))
             .find(fmt::format(":{}:", gcm_name)) == std::string::npos)
    ++algorithm;

  Libcrypto::Cipher gcm{.provider = library.OSSL_PROVIDER_get0_provider_ctx(provider)};
  const OSSL_DISPATCH* const table = algorithm->implementation;
  find_function(table, OSSL_FUNC_CIPHER_NEWCTX, gcm.new_context);
  find_function(table, OSSL_FUNC_CIPHER_FREECTX, gcm.free_context);
  find_function(table, OSSL_FUNC_CIPHER_ENCRYPT_INIT, gcm.encrypt_init);
  find_function(table, OSSL_FUNC_CIPHER_DECRYPT_INIT, gcm.decrypt_init);
  find_function(table, OSSL_FUNC_CIPHER_UPDATE, gcm.update);
  find_function(table, OSSL_FUNC_CIPHER_FINAL, gcm.finish);
  find_function(table, OSSL_FUNC_CIPHER_GET_CTX_PARAMS, gcm.get_parameters);
  return gcm;
}

Libcrypto load_libcrypto() {
  void* const handle = needed(dlopen(libcrypto_name, RTLD_NOW), libcrypto_name);
  Libcrypto library;
#define VERBCAST_FROM_CRYPTO(name) \
  library.name = reinterpret_cast<decltype(library.name)>(needed(dlsym(handle, #name), #name));
  VERBCAST_CRYPTO_FUNCTIONS(VERBCAST_FROM_CRYPTO)
#undef VERBCAST_FROM_CRYPTO
  // The service thread may still be at work while the program's exit handlers run.
  library.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  library.gcm = find_gcm(library);
  library.hkdf = needed(library.EVP_KDF_fetch(nullptr, "HKDF", nullptr), "HKDF");
  return library;
}

}  // namespace

const Libcrypto& libcrypto() {
  static const Libcrypto library = load_libcrypto();
  return library;
}

}  // namespace verbcast::detail
