// How ranks come to be a team, or all come to the same error.
#pragma once

#include <memory>

#include "team/team_driver.hpp"

namespace verbcast::detail {

/// Throws Error, and whatever `exchange` throws. `mail` is TeamTerms::mail, alike at all ranks.
std::unique_ptr<TeamDriver> form_team(Seat seat, const Exchange& exchange,
                                      const TeamOptions& options, bool mail = false);

}  // namespace verbcast::detail
