// What it takes to make a TargetTree a copy of the manifest. Finding that out changes nothing.
#pragma once

#include "transfer/receive/store.hpp"
#include "transfer/receive/target_tree.hpp"

namespace verbcast::transfer {

/// Of smaller files, what has come is not kept for a later run.
inline constexpr std::uint64_t least_to_resume = std::uint64_t{4} << 20;

struct Plan {
  enum class Action : std::uint8_t {
    leave,  ///< It is not touched, since the source has failed it, or it is not copied.
    keep,
    verify,   ///< A file that stays as it is, if its content turns out to be right.
    retime,   ///< A folder that is right but for its time, which is not worth telling of.
    retouch,  ///< Only its mode or its time is wrong.
    replace,
    displace,  ///< A folder has its name, and must go first.
    create,
  };
  /// What the source lacks, and the user wants deleted.
  struct Extra {
    Index folder = 0;
    std::string name;
  };

  /// Throws FileError if it is plain that the copy cannot be made.
  Plan(const TargetTree& tree, const StoreContext& context);

  std::vector<Action> actions;
  std::vector<Extra> extras;
  ChunkSet lacking;
  ChunkSet comparable;  ///< Those of them for which an old or a partial file has something.
  /// The least free space that the copy can be made in.
  std::uint64_t room_needed = 0;
};

/// Whether the mode or the time of a file may be set where it is. Another name of it may be outside
/// the tree.
bool may_retouch(const struct stat& file) noexcept;
bool has_mode_and_time(const struct stat& status, const Entry& entry) noexcept;

/// Empty unless there is one that is safe to go on with: a plain file of this user's, with no other
/// name.
Descriptor open_partial(const TargetTree& tree, int folder, Index file);

}  // namespace verbcast::transfer
