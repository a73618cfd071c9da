#pragma once

#include <memory>

#include "server/tracing/trace.h"
#include "server/tracing/trace_settings.h"

namespace quern {

// Sends traces to a collector as OpenTelemetry's spans, by OTLP over HTTP, in batches and on a
// thread of the library's. Destroying it waits a second or two for the collector, and no more.
std::unique_ptr<TraceSink> StartSpanExporter(const TraceConfig::OpenTelemetry& config);

}  // namespace quern
