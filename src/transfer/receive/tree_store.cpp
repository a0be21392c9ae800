#include "transfer/receive/tree_store.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "transfer/receive/completion.hpp"
#include "transfer/receive/removal.hpp"

namespace verbcast::transfer {

using Action = Plan::Action;

TreeStore::TreeStore(const std::filesystem::path& path, const std::string& shown,
                     const std::string& receiver, const StoreContext& context)
    : context_(context),
      manifest_(context.manifest),
      tree_(manifest_, path, shown),
      plan_(make_plan(tree_, receiver, context)),
      cursor_(context.options.dry_run ? FolderCursor(manifest_, tree_.root())
                                      : tree_.making_cursor()) {
  context.options.dry_run ? want_only_doubtful_sums() : require_room();
  in_place_ = manifest_.bytes() - manifest_.bytes_in(plan_.lacking);
}

Plan TreeStore::make_plan(TargetTree& tree, const std::string& receiver,
                          const StoreContext& context) {
  const bool has_root = tree.root() >= 0;
  if (has_root) tree.claim(receiver);
  Plan plan(tree, context);
  if (has_root || context.options.dry_run) return plan;
  tree.make_root(context.options.mirror);
  tree.claim(receiver);
  return plan;
}

// Not f_bfree, which counts the reserve that keeps a full system working.
void TreeStore::require_room() const {
  struct statvfs disk{};
  if (fstatvfs(tree_.root(), &disk) == 0 && disk.f_blocks > 0 &&
      plan_.room_needed > std::uint64_t{disk.f_bavail} * disk.f_frsize)
    tree_.fail(0, ENOSPC);
}

void TreeStore::want_only_doubtful_sums() {
  plan_.lacking = {};
  for (Index index = 0; index < manifest_.size(); ++index) {
    if (plan_.actions[index] == Action::verify) plan_.lacking.insert(manifest_[index].chunks());
  }
  plan_.comparable = plan_.lacking;
}

IncomingFile& TreeStore::open(Index index) {
  IncomingFile& file = files_.try_emplace(index, tree_, context_, index, scratch_).first->second;
  if (open_ == index) return file;
  if (const auto previous = std::exchange(open_, index)) files_.at(*previous).close();
  const Entry& entry = manifest_[index];
  const int folder = cursor_.open(entry.parent);
  if (folder < 0) tree_.fail(entry.parent, errno);
  if (index != 0 && std::exchange(noted_folder_, entry.parent) != entry.parent)
    tree_.note_written(folder);
  file.open(folder, plan_.comparable.overlaps(entry.chunks()));
  return file;
}

void TreeStore::take(const Piece& piece) {
  const Index index = file_of(piece, manifest_);
  const ChunkSet& wanted = piece.kind == Piece::Kind::sum ? plan_.comparable : plan_.lacking;
  if (!wanted.overlaps(piece.chunks()) && !(piece.sealed && files_.contains(index))) return;
  IncomingFile& file = open(index);
  wanted.for_each([&](ChunkRange run) { take(file, piece, run); }, piece.chunks());
  if (piece.sealed && !plan_.lacking.overlaps(manifest_[index].chunks())) on_whole(file, index);
}

void TreeStore::take(IncomingFile& file, const Piece& piece, ChunkRange chunks) {
  const bool is_found = plan_.comparable.overlaps(chunks) && file.finds(piece, chunks);
  plan_.comparable.erase(chunks);
  if (is_found || context_.options.dry_run) return note_got(chunks);
  if (piece.kind == Piece::Kind::sum) return;
  file.write(piece, chunks);
  changes_.bytes += piece.bytes.size();
  note_got(chunks);
}

void TreeStore::note_got(ChunkRange chunks) {
  plan_.lacking.erase(chunks);
  in_place_ += manifest_[open_.value_or(0)].bytes_of(chunks).size();
}

void TreeStore::note_lacking(const ChunkSet& chunks) {
  plan_.lacking.insert(chunks);
  in_place_ -= manifest_.bytes_in(chunks);
}

void TreeStore::on_whole(IncomingFile& file, Index index) {
  Action& action = plan_.actions[index];
  const auto old = file.has_partial() ? std::nullopt : file.unchanged();
  const bool mirrors = index != 0 || context_.options.mirror;
  if (old && (!mirrors || has_mode_and_time(*old, manifest_[index]))) {
    action = Action::keep;
  } else if (old && may_retouch(*old)) {
    action = Action::retouch;
  } else if (action == Action::verify) {
    action = Action::replace;
  }
  if (action < Action::replace || context_.options.dry_run) return forget(index);
  if (!file.draws_on_old()) return publish(file, index);
  to_patch_.insert(index);
}

void TreeStore::publish(IncomingFile& file, Index index) {
  Descriptor partial = file.complete();
  if (plan_.actions[index] == Action::displace) {
    const Index parent = manifest_[index].parent;
    changes_.deleted += clear_way(tree_, context_, index, cursor_.open(parent));
  }
  forget(index);
  publisher_.add(index, std::move(partial));
}

void TreeStore::forget(Index index) noexcept {
  files_.erase(index);
  to_patch_.erase(index);
  if (open_ == index) open_.reset();
}

// Copying from old files waits until now, so that it does not hold up the stream.
void TreeStore::tell(Needs& needs) {
  for (const Index index : std::exchange(to_patch_, {})) {
    IncomingFile& file = open(index);
    const ChunkSet outdated = file.copy_from_old();
    note_lacking(outdated);
    plan_.comparable.insert(outdated);
    if (outdated.empty()) publish(file, index);
  }
  if (const auto previous = std::exchange(open_, {})) files_.at(*previous).close();
  if (manifest_.is_folder()) publisher_.hurry();

  needs.data = plan_.lacking;
  needs.data.erase(plan_.comparable);
  needs.sums = plan_.comparable;
  // A gap may have taken the seal of a file that lacks nothing else. Any of its sums brings one.
  for (const auto& [index, file] : files_) {
    const ChunkRange all = manifest_[index].chunks();
    if (!plan_.lacking.overlaps(all)) needs.sums.insert({all.end - 1, all.end});
  }
  needs.work_left = (2 * (plan_.lacking.size() + plan_.comparable.size())) + files_.size();
}

void TreeStore::finish(const Finish& finish) {
  const auto is_missing = [this](Index index) {
    return files_.contains(index) || plan_.lacking.overlaps(manifest_[index].chunks());
  };
  const bool is_whole = plan_.lacking.empty() && files_.empty();
  // A lone file that was whole before it changed is a good copy of what it was.
  const bool is_sealed = !manifest_.is_folder() && is_whole && changes_.bytes > 0;
  if (!is_whole && finish.flaw.empty()) fail_as_foreign();
  if (struct stat here{}; finish.successor != 0 && stat(tree_.path().c_str(), &here) == 0 &&
                          here.st_ino == finish.successor)
    tree_.refuse(0, "it is the source itself, and newer than what was sent");
  FolderCursor existing(manifest_, tree_.root());
  for (Index index = 0; index < manifest_.size(); ++index) {
    const Entry& entry = manifest_[index];
    const bool is_empty_file = entry.kind == Entry::Kind::file && entry.size == 0;
    Action& action = plan_.actions[index];
    const bool is_written = entry.chunks().size() > 0 && action >= Action::replace;
    // What is here may be newer than the manifest, if it is the source itself.
    const bool is_made = entry.kind == Entry::Kind::folder && action == Action::create &&
                         finish.is_flawed(index) && existing.open(index) >= 0;
    const bool is_outdated = finish.is_flawed(index) && !is_written && !is_made;
    const bool lacks_original =
        entry.kind == Entry::Kind::hard_link && (is_missing(static_cast<Index>(entry.size)) ||
                                                 finish.is_flawed(static_cast<Index>(entry.size)));
    if (is_missing(index) || is_outdated || lacks_original) {
      action = Action::leave;
    } else if (is_empty_file && action >= Action::replace && !context_.options.dry_run) {
      context_.pulse();
      publish(open(index), index);
    }
  }
  remove_partials(false);
  publisher_.flush();
  // What the source lacks is not known for sure if some of it could not be read, or has changed.
  if (!finish.flaw.empty()) plan_.extras.clear();
  if (complete_tree(tree_, context_, plan_, changes_)) publisher_.sync_names();
  if (!finish.flaw.empty() && !is_sealed) fail_for_flaw(finish, manifest_.is_folder());
}

void TreeStore::remove_partials(bool to_resume) {
  FolderCursor cursor(manifest_, tree_.root());
  for (const auto& [index, file] : files_) {
    if (file.has_partial() && (!to_resume || manifest_[index].size < least_to_resume))
      tree_.remove_partial(cursor, index);
  }
  files_.clear();
  open_.reset();
}

// A folder keeps the files that are whole. A lone file stays as it was.
void TreeStore::abandon(bool to_resume) noexcept {
  const bool keeps_partials = to_resume && tree_.can_resume();
  try {
    remove_partials(keeps_partials);
    if (to_resume && manifest_.is_folder()) publisher_.flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first failure is told
  }
  if (!keeps_partials || manifest_.is_folder() || manifest_.bytes() < least_to_resume)
    publisher_.discard();
}

}  // namespace verbcast::transfer
