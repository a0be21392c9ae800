// <verbcast/key.h>.
#include <verbcast/key.h>

#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;

namespace {

int make_key(verbcast_key* key, auto make) noexcept {
  return guarded([&] {
    verbcast_key& result = required(key, "key");
    result = std::bit_cast<verbcast_key>(make().bytes());
  });
}

}  // namespace

int verbcast_key_generate(verbcast_key* key) { return make_key(key, Key::generate); }

int verbcast_key_parse(const char* text, verbcast_key* key) {
  return make_key(key, [&] { return Key::parse(&required(text, "text")); });
}

int verbcast_key_load(const char* path, verbcast_key* key) {
  return make_key(key, [&] { return Key::load(&required(path, "path")); });
}

int verbcast_key_to_text(const verbcast_key* key, char* text, size_t size) {
  return guarded([&] { return write_text(to_cpp(required(key, "key")).to_string(), text, size); });
}
