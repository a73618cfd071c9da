#pragma once

#include "absl/time/time.h"

namespace quern::api {

// Refuses new connections to this process's TCP port, and waits until the others have closed.
//
// gRPC has no call for that. Its shutdown also cancels the calls that are just arriving, which a
// proxy would pass on to the client, whereas it takes a refused connection elsewhere.
void StopListening(int port, absl::Time deadline);

}  // namespace quern::api
