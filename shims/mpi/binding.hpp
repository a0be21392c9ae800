// Finds the functions of whichever MPI the program has loaded. This library links none.
#pragma once

#include <string>

namespace pmpi {

/// The definition that the program would call without this library, also if it has loaded its MPI
/// into a scope of its own, as Python does. Null if there is none.
void* next_symbol(const char* name) noexcept;
/// The address that the program and its MPI use for a variable. It may be a copy in the program.
void* variable_address(const char* name) noexcept;
/// The path of the loaded file that holds `address`; empty for null.
std::string file_of(const void* address);
/// Whether a file whose path holds `part` is loaded.
bool is_loaded(const char* part) noexcept;

template <typename Function>
void bind(Function*& pointer, const char* name) noexcept {
  pointer = reinterpret_cast<Function*>(next_symbol(name));
}

}  // namespace pmpi
