#include "c/boundary.hpp"

#include <array>

#include "base/bytes.hpp"

namespace verbcast::c {
namespace {

static_assert(code_of(Status::invalid_argument) == VERBCAST_E_INVALID_ARGUMENT &&
              code_of(Status::queue_full) == VERBCAST_E_QUEUE_FULL &&
              code_of(Status::system) == VERBCAST_E_SYSTEM &&
              code_of(Status::group_mismatch) == VERBCAST_E_GROUP_MISMATCH);

// Fixed, so that reporting a full queue or a lack of memory allocates nothing.
thread_local std::array<char, 1024> last_error;

}  // namespace

int fail(Status status, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return code_of(status);
}

int fail(Status status) noexcept { return fail(status, detail::describe(status)); }

std::size_t size_of(const void* sized, const char* name) {
  constexpr std::size_t implausible = 4096;
  const auto size =
      detail::load<std::size_t>(&required(static_cast<const std::byte*>(sized), name));
  if (size > sizeof size && size < implausible) return size;
  throw detail::make_error(Status::invalid_argument,
                           "{}->size is {}; set it to the struct's sizeof", name, size);
}

void require_zero(const void* sized, std::size_t from, std::size_t to, const char* name) {
  const Bytes bytes = Bytes(static_cast<const std::byte*>(sized), to).subspan(std::min(from, to));
  if (std::ranges::all_of(bytes, [](std::byte each) { return each == std::byte{0}; })) return;
  throw detail::make_error(Status::unsupported,
                           "{} sets a field that verbcast {} does not have; is it zeroed?", name,
                           version());
}

}  // namespace verbcast::c

const char* verbcast_last_error() { return verbcast::c::last_error.data(); }
const char* verbcast_version() { return verbcast::version(); }
