// What a member remembers of each origin that it has heard, in bounded memory.
#pragma once

#include <list>
#include <map>

#include "base/clock.hpp"
#include "envelope/header.hpp"
#include "envelope/replay_window.hpp"

namespace verbcast::detail {

class OriginTable {
 public:
  /// A sender's 65,536 receivers, and room for those that have restarted: about 35 MB when full.
  static constexpr std::size_t default_capacity = 80'000;
  /// Only an origin that has been silent for so long makes way for a new one. So replaying the
  /// packets of many former members cannot make us forget what a present one has sent.
  static constexpr Duration retention = std::chrono::minutes(10);

  struct Entry {
    OriginId id;
    KeyCheck check;
    Key key;
    Time last_heard;
    std::array<ReplayWindow, lane_count> windows{};
  };

  explicit OriginTable(std::size_t capacity) noexcept : capacity_(capacity) {}

  /// Null if it is unknown. An entry stays where it is until make_room() forgets it.
  Entry* find(const OriginId& id) noexcept {
    if (!by_age_.empty() && by_age_.back().id == id) [[likely]]
      return &by_age_.back();
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? &*found->second : nullptr;
  }

  /// False if the table is full of origins that must be retained.
  bool make_room(Time now) noexcept {
    if (by_age_.size() < capacity_) return true;
    if (now - by_age_.front().last_heard < retention) return false;
    by_id_.erase(by_age_.front().id);
    by_age_.pop_front();
    return true;
  }

  /// Requires make_room(), and an id that is unknown.
  Entry& add(const Entry& entry) {
    std::list<Entry> added{entry};
    by_id_.emplace(entry.id, added.begin());
    by_age_.splice(by_age_.end(), added);
    return by_age_.back();
  }

  void note_heard(Entry& entry, Time now) noexcept {
    entry.last_heard = now;
    if (&entry != &by_age_.back())
      by_age_.splice(by_age_.end(), by_age_, by_id_.find(entry.id)->second);
  }

 private:
  std::size_t capacity_;
  std::list<Entry> by_age_;  // The one that has been silent for longest comes first.
  std::map<OriginId, std::list<Entry>::iterator> by_id_;
};

}  // namespace verbcast::detail
