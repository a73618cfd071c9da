#include "server/tracing/opentelemetry/span_exporter.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "opentelemetry/exporters/otlp/otlp_http_exporter_factory.h"
#include "opentelemetry/exporters/otlp/otlp_http_exporter_options.h"
#include "opentelemetry/sdk/common/global_log_handler.h"
#include "opentelemetry/sdk/resource/resource_detector.h"
#include "opentelemetry/sdk/trace/batch_span_processor_factory.h"
#include "opentelemetry/sdk/trace/batch_span_processor_options.h"
#include "opentelemetry/sdk/trace/tracer_provider_factory.h"
#include "opentelemetry/trace/propagation/http_trace_context.h"
#include "server/engine/system/log.h"
#include "server/engine/system/text.h"

namespace quern {
namespace {

namespace otel = opentelemetry;
namespace otel_log = otel::sdk::common::internal_log;
using SpanPointer = otel::nostd::shared_ptr<otel::trace::Span>;

// The library complains of every batch that fails and of every span that it drops.
class OccasionalLog final : public otel_log::LogHandler {
 public:
  void Handle(otel_log::LogLevel, const char*, int, const char* message,
              const otel::sdk::common::AttributeMap&) noexcept override {
    const absl::MutexLock lock(mutex_);
    if (absl::Now() < quiet_until_) return;
    quiet_until_ = absl::Now() + absl::Minutes(1);
    LogWarning(absl::StrCat("OpenTelemetry: ", absl::NullSafeStringView(message).substr(0, 500)));
  }

 private:
  absl::Mutex mutex_;
  absl::Time quiet_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

// Invalid unless the headers are well formed.
otel::trace::SpanContext SpanOfCaller(const CallerContext& caller) {
  struct Headers final : otel::context::propagation::TextMapCarrier {
    explicit Headers(const CallerContext& given) : caller(given) {}
    otel::nostd::string_view Get(otel::nostd::string_view name) const noexcept override {
      return name == "traceparent" ? caller.traceparent : caller.tracestate;
    }
    void Set(otel::nostd::string_view, otel::nostd::string_view) noexcept override {}
    const CallerContext& caller;
  };
  otel::context::Context empty;
  return otel::trace::GetSpan(
             otel::trace::propagation::HttpTraceContext().Extract(Headers(caller), empty))
      ->GetContext();
}

otel::sdk::resource::Resource ResourceOf(const TraceConfig::OpenTelemetry& config) {
  constexpr char kServiceName[] = "service.name";
  otel::sdk::resource::ResourceAttributes attributes;
  // Dashboards that were made for Triton look for its name.
  if (!otel::sdk::resource::OTELResourceDetector().Detect().GetAttributes().contains(kServiceName))
    attributes.SetAttribute(kServiceName, "triton-inference-server");
  for (const auto& [key, value] : config.resource) attributes.SetAttribute(key, value);
  return otel::sdk::resource::Resource::Create(attributes);
}

otel::sdk::trace::BatchSpanProcessorOptions BatchingOf(const TraceConfig::OpenTelemetry& config) {
  otel::sdk::trace::BatchSpanProcessorOptions options;
  if (config.max_queue_size) options.max_queue_size = *config.max_queue_size;
  if (config.max_batch_size) options.max_export_batch_size = *config.max_batch_size;
  if (config.schedule_delay_ms)
    options.schedule_delay_millis = std::chrono::milliseconds(*config.schedule_delay_ms);
  return options;
}

class SpanExporter final : public TraceSink {
 public:
  explicit SpanExporter(const TraceConfig::OpenTelemetry& config) {
    otel_log::GlobalLogHandler::SetLogHandler(
        std::shared_ptr<otel_log::LogHandler>(std::make_shared<OccasionalLog>()));
    otel::exporter::otlp::OtlpHttpExporterOptions options;
    if (!config.url.empty()) options.url = config.url;
    auto exporter = otel::exporter::otlp::OtlpHttpExporterFactory::Create(options);
    exporter_ = exporter.get();
    provider_ = otel::sdk::trace::TracerProviderFactory::Create(
        otel::sdk::trace::BatchSpanProcessorFactory::Create(std::move(exporter),
                                                            BatchingOf(config)),
        ResourceOf(config));
    tracer_ = provider_->GetTracer("quern");
  }

  ~SpanExporter() override {
    provider_->ForceFlush(std::chrono::seconds(2));
    // Otherwise each batch that is left would wait out its timeout for a collector that hangs.
    exporter_->Shutdown(std::chrono::milliseconds(1));
  }

  bool Continues(const CallerContext& caller) const override {
    return !caller.traceparent.empty() && SpanOfCaller(caller).IsValid();
  }

  void Write(TraceRecord record) override {
    const SpanPointer root = Start("InferRequest", SpanOfCaller(record.caller), record.timestamps,
                                   otel::trace::SpanKind::kServer);
    std::map<uint64_t, otel::trace::SpanContext> contexts;
    for (const ModelVisit& visit : record.visits) {
      const auto parent = contexts.find(visit.parent_id);
      contexts.emplace(visit.id,
                       WriteVisit(visit, record.request_id,
                                  parent != contexts.end() ? parent->second : root->GetContext()));
    }
    End(*root, record.end, record.visits.front().status);
  }

 private:
  // The library takes only the difference of two such times, so any origin will do.
  static otel::common::SteadyTimestamp AsSteady(absl::Time time) {
    return otel::common::SteadyTimestamp(absl::ToChronoNanoseconds(time - absl::UnixEpoch()));
  }

  // It starts at its first event.
  SpanPointer Start(const std::string& name, const otel::trace::SpanContext& parent,
                    std::span<const Timestamp> events,
                    otel::trace::SpanKind kind = otel::trace::SpanKind::kInternal) {
    otel::trace::StartSpanOptions options;
    options.start_system_time = absl::ToChronoTime(events.front().time);
    options.start_steady_time = AsSteady(events.front().time);
    options.parent = parent;
    options.kind = kind;
    SpanPointer span = tracer_->StartSpan(name, options);
    for (const auto& [event, time] : events)
      span->AddEvent({event.data(), event.size()}, absl::ToChronoTime(time));
    return span;
  }

  static void End(otel::trace::Span& span, absl::Time time, const absl::Status& status) {
    if (!status.ok())
      span.SetStatus(otel::trace::StatusCode::kError, AsUtf8(status.message().substr(0, 500)));
    span.End({.end_steady_time = AsSteady(time)});
  }

  otel::trace::SpanContext WriteVisit(const ModelVisit& visit, const std::string& request_id,
                                      const otel::trace::SpanContext& parent) {
    std::vector<Timestamp> own, computing;
    for (const Timestamp& timestamp : visit.Timestamps())
      (timestamp.name.starts_with("COMPUTE") ? computing : own).push_back(timestamp);
    const SpanPointer span = Start(visit.model, parent, own);
    span->SetAttribute("triton.model_name", visit.model);
    span->SetAttribute("triton.model_version", visit.version);
    span->SetAttribute("triton.trace_id", visit.id);
    span->SetAttribute("triton.trace_parent_id", visit.parent_id);
    if (!request_id.empty()) span->SetAttribute("triton.request_id", request_id);
    if (visit.run)
      End(*Start("compute", span->GetContext(), computing), visit.run->end, absl::OkStatus());
    End(*span, visit.end, visit.status);
    return span->GetContext();
  }

  std::unique_ptr<otel::sdk::trace::TracerProvider> provider_;
  // The provider owns it.
  otel::sdk::trace::SpanExporter* exporter_;
  otel::nostd::shared_ptr<otel::trace::Tracer> tracer_;
};

}  // namespace

std::unique_ptr<TraceSink> StartSpanExporter(const TraceConfig::OpenTelemetry& config) {
  return std::make_unique<SpanExporter>(config);
}

}  // namespace quern
