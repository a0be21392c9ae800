#include "abi.hpp"

#include "binding.hpp"
#include "settings.hpp"

namespace pmpi {
namespace {

// Its predefined handles are the addresses of variables.
std::optional<Abi> open_mpi(bool sets_up_lazily) {
  bool complete = true;
  const auto handle = [&complete](const char* name) {
    const void* const address = variable_address(name);
    complete = complete && address != nullptr;
    return reinterpret_cast<Handle>(address);
  };
  const Abi abi{.sets_up_lazily = sets_up_lazily,
                .comm_null = handle("ompi_mpi_comm_null"),
                .comm_world = handle("ompi_mpi_comm_world"),
                .comm_self = handle("ompi_mpi_comm_self"),
                .type_null = handle("ompi_mpi_datatype_null"),
                .byte = handle("ompi_mpi_byte"),
                .packed = handle("ompi_mpi_packed"),
                .long_long = handle("ompi_mpi_long_long_int"),
                .op_max = handle("ompi_mpi_op_max"),
                .errors_return = handle("ompi_mpi_errors_return"),
                .in_place = 1,
                .tag_ub_key = 0,
                .error_other = 16,
                .error_no_memory = 39,
                .combiner_named = 0,
                .combiner_dup = 1,
                .combiner_contiguous = 2,
                .combiners_f90 = {14, 15, 16}};
  return complete ? std::optional(abi) : std::nullopt;
}

constexpr Abi mpich{.int_handles = true,
                    .comm_null = 0x04000000,
                    .comm_world = 0x44000000,
                    .comm_self = 0x44000001,
                    .type_null = 0x0c000000,
                    .byte = 0x4c00010d,
                    .packed = 0x4c00010f,
                    .long_long = 0x4c000809,
                    .op_max = 0x58000001,
                    .errors_return = 0x54000001,
                    .in_place = -1,
                    .tag_ub_key = 0x64400001,
                    .error_other = 15,
                    .error_no_memory = 34,
                    .combiner_named = 1,
                    .combiner_dup = 2,
                    .combiner_contiguous = 3,
                    .combiners_f90 = {15, 16, 17}};

// Version 1, of MPI 5.0.
constexpr Abi standard{.comm_null = 0x100,
                       .comm_world = 0x101,
                       .comm_self = 0x102,
                       .type_null = 0x200,
                       .byte = 0x247,
                       .packed = 0x207,
                       .long_long = 0x20b,
                       .op_max = 0x23,
                       .errors_return = 0x143,
                       .in_place = 1,
                       .tag_ub_key = 501,
                       .error_other = 16,
                       .error_no_memory = 39,
                       .combiner_named = 101,
                       .combiner_dup = 102,
                       .combiner_contiguous = 103,
                       .combiners_f90 = {113, 114, 115}};

}  // namespace

std::optional<Abi> identify_mpi(std::string& name) {
  int (*library_version)(char*, int*) = nullptr;
  int (*abi_version)(int*, int*) = nullptr;
  bind(library_version, "PMPI_Get_library_version");
  bind(abi_version, "PMPI_Abi_get_version");
  std::array<char, 8192> text{};  // MPI_MAX_LIBRARY_VERSION_STRING, at its largest.
  int length = 0;
  if (library_version == nullptr || library_version(text.data(), &length) != 0) {
    name = "one with no version";
    return std::nullopt;
  }
  const std::string_view full = text.data();
  name = full.substr(0, std::min<std::size_t>(full.find_first_of(",\n"), 60));

  int major = 0;
  int minor = 0;
  if (abi_version != nullptr && abi_version(&major, &minor) == 0 && major == 1) return standard;
  // A draft or a later version of the standard's ABI, under its implementation's name.
  if (file_of(reinterpret_cast<void*>(library_version)).find("libmpi_abi") != std::string::npos)
    return std::nullopt;
  const std::size_t digit = name.find_first_of("0123456789");
  const bool is_4_or_5 = digit != std::string::npos &&
                         (name.substr(digit, 2) == "4." || name.substr(digit, 2) == "5.");
  if (name.starts_with("Open MPI") && is_4_or_5) return open_mpi(name[digit] == '5');
  if (name.starts_with("MPICH Version") && is_4_or_5) return mpich;
  if (settings().abi == "openmpi") return open_mpi(true);
  if (settings().abi == "mpich") return mpich;
  return std::nullopt;
}

}  // namespace pmpi
