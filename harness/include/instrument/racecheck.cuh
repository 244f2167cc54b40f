// The build that compute-sanitizer's racecheck watches.
//
// One lane releases a slot for its whole warp, after a __syncwarp. racecheck does not follow the
// other lanes' reads through that, and reports them when the slot is refilled. So in this build,
// every lane of a production kernel's consumers arrives for itself.
#pragma once

namespace racecheck {

#ifdef RACECHECK_BUILD
constexpr bool ON = true;
#else
constexpr bool ON = false;
#endif

}  // namespace racecheck
