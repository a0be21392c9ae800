// The memory in which a receiver keeps packets. All its streams share it, and take it a block at a
// time. So it is as large as what waits for the program, and what is used next is still in the
// cache.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "stream/wire/parity.hpp"

namespace verbcast::detail {

/// What a receiver holds of one block.
struct ReceivedBlock {
  struct alignas(64) Slot {
    Symbol symbol;
    Time arrived{};
    bool repaired = false;
    bool follows_head = false;  ///< Whether the symbol's head lies right before its body.
    std::array<std::byte, Symbol::fragment_head> head{};  ///< Otherwise it is here.

    /// `symbol` is a fragment that was read from `bytes`. Its body is to lie elsewhere.
    void keep_head(Bytes bytes) noexcept {
      std::memcpy(head.data(), bytes.data(), head.size());
      follows_head = false;
    }
    /// After keep_head(): copies the body to its place in `message`.
    void move_body(std::byte* message) noexcept {
      const Bytes body = std::exchange(symbol.body, {message + symbol.offset, symbol.body.size()});
      std::memcpy(message + symbol.offset, body.data(), body.size());
    }
  };
  using Page = std::unique_ptr<std::byte[]>;

  explicit ReceivedBlock(std::pmr::memory_resource& pool)
      : parities(&pool), owners(&pool), pages(&pool) {}

  std::array<Slot, block_size> slots;
  BlockSet held;
  bool without_parity = false;  ///< Some of its bodies are gone, or may be damaged.
  std::pmr::vector<Parity> parities;
  std::pmr::vector<std::shared_ptr<void>> owners;  ///< Of the bodies that lie in messages.
  std::pmr::vector<Page> pages;                    ///< The other bodies lie here.
  std::span<std::byte> free_room;                  ///< In the last page.
};

class BlockPool {
 public:
  BlockPool(std::size_t packet_size, std::pmr::memory_resource& pool) noexcept
      : page_size_(4 * packet_size), pool_(pool) {}

  /// An empty block.
  std::unique_ptr<ReceivedBlock> take() {
    if (!blocks_.empty()) return pop(blocks_);
    make_room(blocks_, ++blocks_made_);
    return std::make_unique<ReceivedBlock>(pool_);
  }
  /// Does nothing with null.
  void give_back(std::unique_ptr<ReceivedBlock> block) noexcept {
    if (!block) return;
    while (!block->pages.empty()) pages_.push_back(pop(block->pages));
    block->held.reset();
    block->without_parity = false;
    block->parities.clear();
    block->owners.clear();
    block->free_room = {};
    blocks_.push_back(std::move(block));
  }

  /// Frees all that is not in use.
  void shrink() noexcept {
    blocks_made_ -= blocks_.size();
    pages_made_ -= pages_.size();
    blocks_.clear();
    pages_.clear();
  }

  /// Room for at most a packet, which lasts as long as `block`.
  std::byte* allocate(ReceivedBlock& block, std::size_t size) {
    if (size > block.free_room.size()) {
      if (pages_.empty()) {
        make_room(pages_, ++pages_made_);
        pages_.push_back(std::make_unique_for_overwrite<std::byte[]>(page_size_));
      }
      block.free_room = {block.pages.emplace_back(pop(pages_)).get(), page_size_};
    }
    return std::exchange(block.free_room, block.free_room.subspan(size)).data();
  }

 private:
  template <typename List>
  static typename List::value_type pop(List& list) noexcept {
    auto last = std::move(list.back());
    list.pop_back();
    return last;
  }
  /// So that give_back() never allocates.
  static void make_room(auto& list, std::size_t count) { list.reserve(std::bit_ceil(count)); }

  std::size_t page_size_;
  std::pmr::memory_resource& pool_;
  std::vector<std::unique_ptr<ReceivedBlock>> blocks_;
  std::vector<ReceivedBlock::Page> pages_;
  std::size_t blocks_made_ = 0;
  std::size_t pages_made_ = 0;
};

}  // namespace verbcast::detail
