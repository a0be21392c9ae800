#include "sa/listing.hpp"

namespace verbcast::detail::sa {
namespace {

void merge(const Reply& reply, bool with_members, GroupTable& table) {
  std::map<Gid, GroupTable::Entry> groups;
  for (GroupTable::Entry& each : table.groups) groups[each.record.mgid] = std::move(each);
  for (const Record& record : reply.records) {
    GroupTable::Entry& entry = groups[record.group.mgid];
    entry.record = record.group;
    if (with_members && record.states != 0) entry.members.push_back({record.port, record.states});
  }
  table.groups.clear();
  for (auto& [mgid, entry] : groups) table.groups.push_back(std::move(entry));
  table.cut |= reply.cut;
}

// With the key there is a record for each member, and so none for a group that has no member. The
// groups are therefore asked for first, without it.
void ask_for_table(Exchange& exchange, const std::shared_ptr<Listing>& listing, std::uint64_t key) {
  exchange.ask({.method = UMAD_SA_METHOD_GET_TABLE, .sm_key = key}, [&exchange, listing,
                                                                     key](const Reply* reply) {
    if (reply == nullptr && key != 0) {
      listing->error.emplace(Status::permission_denied,
                             "cannot list the members: the subnet administrator answers only "
                             "without the SM key, so the key is wrong");
    } else if (reply == nullptr ||
               (reply->status != 0 && !reply->says(UMAD_SA_STATUS_NO_RECORDS))) {
      listing->error = failure(reply, "list the groups");
    } else {
      merge(*reply, key != 0, listing->table);
      if (key != listing->sm_key) return ask_for_table(exchange, listing, listing->sm_key);
    }
    listing->done = true;
  });
}

}  // namespace

std::shared_ptr<Listing> start_listing(Exchange& exchange, std::uint64_t sm_key) {
  auto listing = std::make_shared<Listing>();
  listing->sm_key = sm_key;
  ask_for_table(exchange, listing, 0);
  return listing;
}

}  // namespace verbcast::detail::sa
