// Running a program with one of our libraries loaded ahead of its own.
#pragma once

#include <string>
#include <vector>

namespace cli {

/// Puts `library`, which lies beside libverbcast, in front of LD_PRELOAD. Throws if it is missing.
void preload(const std::string& library);

/// Becomes the program, or throws.
[[noreturn]] void become(std::vector<std::string> words);

}  // namespace cli
