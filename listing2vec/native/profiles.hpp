// The constants of attribute profiles, which `content.cpp` writes and `features.hpp` compares.
#pragma once

#include "arrays.hpp"

// The profile of a place is a point on the unit sphere, so its distances are multiplied by this.
constexpr float EARTH_RADIUS_KM = 6371;
// Profiles hold hashed tokens. Two titles of ten words share a false one 0.3% of the time.
constexpr Index TOKEN_BUCKETS = 1 << 15;
