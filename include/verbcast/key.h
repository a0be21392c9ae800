/* Keys for encrypted streams and teams, in C. It mirrors <verbcast/key.hpp>, which says more of
 * each call, and the rules of <verbcast/verbcast.h> hold. */
#ifndef VERBCAST_KEY_H
#define VERBCAST_KEY_H

#include <verbcast/verbcast.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct verbcast_key {
  uint8_t bytes[32];
} verbcast_key;

VERBCAST_API int verbcast_key_generate(verbcast_key* key);
VERBCAST_API int verbcast_key_parse(const char* text, verbcast_key* key);
/* Fails with VERBCAST_E_PERMISSION_DENIED if other users may read or write the file. */
VERBCAST_API int verbcast_key_load(const char* path, verbcast_key* key);
/* Writes 64 hexadecimal digits and a NUL, and returns 64. VERBCAST_TEXT_SIZE is enough. */
VERBCAST_API int verbcast_key_to_text(const verbcast_key* key, char* text, size_t size);

#ifdef __cplusplus
}
#endif

#endif
