#pragma once

#include <sys/random.h>

#include "base/errors.hpp"

namespace verbcast::detail {

/// From the kernel, so that processes forked from one parent differ.
template <typename T>
T random_value() {
  T value{};
  while (getrandom(&value, sizeof value, 0) < 0) {
    if (errno != EINTR) throw errno_error("get random bits");
  }
  return value;
}

}  // namespace verbcast::detail
