// What the files of the fake share.
#pragma once

#include <sys/eventfd.h>

#include <gtest/gtest.h>

#include "unit/fake_rdma/fake_rdma.hpp"

namespace verbcast::test::fake_rdma {

/// The one that is in rdma-core's place.
inline FakeRdma* fake = nullptr;

/// `locked<f>` is `f`, called under the fake's lock.
template <auto Function>
inline constexpr auto locked = nullptr;
template <typename Result, typename... Arguments, Result (*Function)(Arguments...)>
inline constexpr auto locked<Function> = +[](Arguments... arguments) -> Result {
  const std::scoped_lock lock(fake->mutex);
  return Function(arguments...);
};

template <typename T>
T* make() {
  ++fake->live_objects;
  return new T{};
}

template <typename Made, typename T>
int destroy(T* object) {
  --fake->live_objects;
  delete static_cast<Made*>(object);  // NOLINT(*-static-cast-downcast): make() made it
  return 0;
}

inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

/// A channel whose descriptor is readable while it has something.
template <typename Base, typename Item>
struct Channel : Base {
  Channel() : Base{} { this->fd = eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK); }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(this->fd); }

  void push(const Item& item) {
    items.push_back(item);
    eventfd_write(this->fd, 1);
  }
  std::optional<Item> pop() {
    if (eventfd_t one = 0; items.empty() || eventfd_read(this->fd, &one) != 0) return std::nullopt;
    const Item item = items.front();
    items.pop_front();
    return item;
  }
  void drop_if(auto is_unwanted) {
    for (std::size_t left = items.size(); left > 0; --left) {
      if (const auto item = pop(); item && !is_unwanted(*item)) push(*item);
    }
  }

  std::deque<Item> items;
};

struct WithDescriptor {
  int fd = -1;
};
struct Context : ibv_context {
  Context() : ibv_context{} { fake->contexts.insert(this); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { fake->contexts.erase(this); }

  Channel<WithDescriptor, ibv_async_event> events;
};

// Each fills in the entries that its file serves.
void offer_device(detail::RdmaCore& table);
void offer_queues(detail::RdmaCore& table);
void offer_data_path(ibv_context_ops& table);
void offer_connection_manager(detail::RdmaCore& table);

}  // namespace verbcast::test::fake_rdma
