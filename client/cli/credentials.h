#pragma once

#include "client/client.h"

namespace quern::cli {

// Replaces the name of each file with what it holds.
absl::StatusOr<client::Credentials> ReadCredentials(client::Credentials files);

}  // namespace quern::cli
