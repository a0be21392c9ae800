#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>

namespace verbcast::detail {

/// Room for `Count` objects, so that a short batch does not pay for constructing a long one.
template <typename T, std::size_t Count>
class Scratch {
 public:
  Scratch() noexcept {}  // NOLINT(*-member-init,*-equals-default)
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::destroy_n(data(), size_); }

  [[nodiscard]] std::size_t room() const noexcept { return Count - size_; }
  std::span<T> items() noexcept { return {data(), size_}; }
  T& add(T item) noexcept { return *std::construct_at(data() + size_++, std::move(item)); }

 private:
  T* data() noexcept { return reinterpret_cast<T*>(storage_.data()); }

  alignas(T) std::array<std::byte, Count * sizeof(T)> storage_;
  std::size_t size_ = 0;
};

}  // namespace verbcast::detail
