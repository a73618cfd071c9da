#pragma once

#include "google/protobuf/struct.pb.h"
#include "proto/service.pb.h"

namespace quern::cli {

// The Trace Event format, which Perfetto opens: each node's median time, laid end to end on its
// device's track. A node in a loop is one slice, for all its runs.
google::protobuf::Struct TraceOf(const v1::Profile& profile);

}  // namespace quern::cli
