// The last step of a copy, once its files have their names: all that is not content.
#pragma once

#include "transfer/receive/plan.hpp"

namespace verbcast::transfer {

/// Makes links and empty folders, deletes the extras, and sets modes and times; or in a dry run,
/// tells of all that the plan would change. Counts that in `changes`, and returns whether anything
/// is to be synced.
bool complete_tree(TargetTree& tree, const StoreContext& context, Plan& plan,
                   TransferChanges& changes);

/// Removes the folder that has the name of entry `index` in `parent`. Returns how many names it
/// held, which is none without `delete_extra`.
std::uint64_t clear_way(const TargetTree& tree, const StoreContext& context, Index index,
                        int parent);

}  // namespace verbcast::transfer
