#pragma once

#include "proto/service.pb.h"

namespace quern::cli {

// Where the time goes and what to try, in at most 24 lines of at most 100 columns.
void PrintBriefProfile(const v1::Profile& profile);

}  // namespace quern::cli
