#include "host.hpp"

#include <algorithm>
#include <stdexcept>

#include "binding.hpp"

namespace pmpi {
namespace {

constinit Host the_host;

}  // namespace

bool bind_host(const Abi& abi) {
  Host& to = the_host;
  static_cast<Abi&>(to) = abi;
  bool complete = true;
  const auto need = [&complete](auto& function, const char* name) {
    bind(function, name);
    complete = complete && function != nullptr;
  };
  need(to.allgather, "PMPI_Allgather");
  need(to.allreduce, "PMPI_Allreduce");
  need(to.barrier, "PMPI_Barrier");
  need(to.bcast, "PMPI_Bcast");
  need(to.cancel, "PMPI_Cancel");
  need(to.comm_call_errhandler, "PMPI_Comm_call_errhandler");
  need(to.comm_create_keyval, "PMPI_Comm_create_keyval");
  need(to.comm_dup, "PMPI_Comm_dup");
  need(to.comm_free, "PMPI_Comm_free");
  need(to.comm_get_attr, "PMPI_Comm_get_attr");
  need(to.comm_group, "PMPI_Comm_group");
  need(to.comm_rank, "PMPI_Comm_rank");
  need(to.comm_set_attr, "PMPI_Comm_set_attr");
  need(to.comm_set_errhandler, "PMPI_Comm_set_errhandler");
  need(to.comm_size, "PMPI_Comm_size");
  need(to.comm_test_inter, "PMPI_Comm_test_inter");
  need(to.get_processor_name, "PMPI_Get_processor_name");
  need(to.group_free, "PMPI_Group_free");
  need(to.group_translate_ranks, "PMPI_Group_translate_ranks");
  need(to.irecv, "PMPI_Irecv");
  need(to.isend, "PMPI_Isend");
  need(to.sendrecv, "PMPI_Sendrecv");
  need(to.test, "PMPI_Test");
  need(to.type_commit, "PMPI_Type_commit");
  need(to.type_contiguous, "PMPI_Type_contiguous");
  need(to.type_create_struct, "PMPI_Type_create_struct");
  need(to.type_free, "PMPI_Type_free");
  need(to.type_get_contents, "PMPI_Type_get_contents");
  need(to.type_get_envelope, "PMPI_Type_get_envelope");
  need(to.type_get_extent, "PMPI_Type_get_extent");
  need(to.type_size_x, "PMPI_Type_size_x");
  need(to.wait, "PMPI_Wait");
  bind(to.sendrecv_c, "PMPI_Sendrecv_c");
  bind(to.type_get_envelope_c, "PMPI_Type_get_envelope_c");
  return complete;
}

const Host& host() noexcept { return the_host; }

int rank_in(Handle comm) {
  int rank = 0;
  check(host().comm_rank(comm, &rank));
  return rank;
}

int size_of(Handle comm) {
  int size = 0;
  check(host().comm_size(comm, &size));
  return size;
}

void* attribute_of(Handle comm, int key) {
  void* value = nullptr;
  int found = 0;
  check(host().comm_get_attr(comm, key, static_cast<void*>(&value), &found));
  return found != 0 ? value : nullptr;
}

int create_key(Host::DeleteAttribute* on_delete) {
  const auto no_copy = [](Handle, int, void*, void*, void*, int* copied) { return *copied = 0; };
  int key = 0;
  check(host().comm_create_keyval(no_copy, on_delete, &key, nullptr));
  return key;
}

void take_maxima(std::span<long long> values, Handle comm) {
  const std::vector<long long> own(values.begin(), values.end());
  check(host().allreduce(own.data(), values.data(), static_cast<int>(values.size()),
                         host().long_long, host().op_max, comm));
}

void check_own(int code) {
  if (code != 0) throw std::runtime_error("the host MPI gave the error " + std::to_string(code));
}

void Messenger::send(std::span<const std::byte> bytes, int to) {
  check_own(host().isend(bytes.data(), static_cast<int>(bytes.size()), host().byte, to, tag_, comm_,
                         &requests_.emplace_back()));
}

void Messenger::receive(std::span<std::byte> bytes, int from) {
  check_own(host().irecv(bytes.data(), static_cast<int>(bytes.size()), host().byte, from, tag_,
                         comm_, &requests_.emplace_back()));
}

void Messenger::wait() {
  StatusRoom status;
  for (Handle& request : requests_) check_own(host().wait(&request, &status));
  requests_.clear();
}

// Bruck's algorithm: in each round, a process learns what another knows.
void Messenger::allgather(std::span<const std::byte> mine, std::span<std::byte> all,
                          std::span<const int> members, std::size_t own) {
  const std::size_t count = members.size();
  std::ranges::copy(mine, all.begin());
  for (std::size_t known = 1; known < count; known *= 2) {
    const std::size_t bytes = std::min(known, count - known) * mine.size();
    receive(all.subspan(known * mine.size(), bytes), members[(own + known) % count]);
    send(all.first(bytes), members[(own + count - known) % count]);
    wait();
  }
  std::ranges::rotate(all, all.end() - static_cast<std::ptrdiff_t>(own * mine.size()));
}

}  // namespace pmpi
