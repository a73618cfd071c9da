// What a profile suggests trying.
#pragma once

#include <string>
#include <vector>

#include "proto/service.pb.h"

namespace quern::cli {

// Each text is one sentence or two, of at most 96 columns unless an operator's name is long.
struct Advice {
  std::string finding, remedy;
  // The share of a request's time that it concerns.
  double share = 0;
};

// Never empty. What matters most comes first.
std::vector<Advice> Advise(const v1::Profile& profile);

}  // namespace quern::cli
