#pragma once

#include "server/api/core.h"

namespace quern::fuzz {

// The daemon without its sockets, and with limits that keep each input quick. QUERN_PLUGIN_DIR and
// QUERN_MODEL_REPOSITORY say what it loads.
api::Core& Daemon();

inline api::Caller PatientCaller() {
  return {[] { return false; }};
}

}  // namespace quern::fuzz
