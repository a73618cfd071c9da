#include "server/api/metrics_server.h"

#include "prometheus/collectable.h"
#include "prometheus/exposer.h"
#include "prometheus/metric_family.h"
#include "server/models/model_registry.h"

namespace quern::api {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

struct ModelCounter {
  const char* name;
  const char* help;
  uint64_t (*read)(const Statistics&);
};

uint64_t Microseconds(absl::Duration time) { return absl::ToInt64Microseconds(time); }

// Under Triton's names, so that its dashboards work.
constexpr ModelCounter kModelCounters[] = {
    {"nv_inference_request_success", "Requests that succeeded",
     [](const Statistics& s) { return s.successes; }},
    {"nv_inference_request_failure", "Requests that failed",
     [](const Statistics& s) { return s.failures; }},
    {"nv_inference_count", "Samples inferred", [](const Statistics& s) { return s.samples; }},
    {"nv_inference_exec_count", "Runs of a plan", [](const Statistics& s) { return s.successes; }},
    {"nv_inference_request_duration_us", "Time in successful requests",
     [](const Statistics& s) { return Microseconds(s.total); }},
    {"nv_inference_queue_duration_us", "Time waiting for the device",
     [](const Statistics& s) { return Microseconds(s.queueing); }},
    {"nv_inference_compute_input_duration_us", "Time finding or building a plan",
     [](const Statistics& s) { return Microseconds(s.preparing); }},
    {"nv_inference_compute_infer_duration_us", "Engine time",
     [](const Statistics& s) { return Microseconds(s.computing); }},
};

struct DeviceMetric {
  const char* name;
  const char* help;
  MetricType type;
  uint64_t (*read)(Selector&);
};

constexpr DeviceMetric kDeviceMetrics[] = {
    {"quern_tuning_trials_total", "Kernel runs to check or time a candidate", MetricType::Counter,
     [](Selector& s) { return s.tuner().trial_runs(); }},
    {"quern_algorithm_cache_hits_total", "Problems that the algorithm cache answered",
     MetricType::Counter, [](Selector& s) { return s.cache_hits(); }},
    {"quern_algorithm_cache_misses_total", "Problems that the algorithm cache lacked",
     MetricType::Counter, [](Selector& s) { return s.cache_misses(); }},
    {"quern_memory_used_bytes", "Memory counted against the limit", MetricType::Gauge,
     [](Selector& s) -> uint64_t { return s.device().memory().used_bytes(); }},
    {"quern_memory_limit_bytes", "The memory limit", MetricType::Gauge,
     [](Selector& s) -> uint64_t { return s.device().memory().limit_bytes(); }},
};

template <typename Number>
void AddSample(MetricFamily& family, std::vector<prometheus::ClientMetric::Label> labels,
               Number value) {
  prometheus::ClientMetric& sample = family.metric.emplace_back();
  sample.label = std::move(labels);
  sample.counter.value = sample.gauge.value = static_cast<double>(value);
}

// Reads the numbers when scraped, so requests pay nothing for metrics.
class Collector : public prometheus::Collectable {
 public:
  explicit Collector(ModelRegistry& models) : models_(models) {}

  std::vector<MetricFamily> Collect() const override {
    std::vector<MetricFamily> families;
    for (const ModelCounter& counter : kModelCounters) {
      families.push_back({counter.name, counter.help, MetricType::Counter});
    }
    for (const std::shared_ptr<Model>& model : models_.Models()) {
      const Statistics statistics = model->statistics();
      for (size_t i = 0; i < std::size(kModelCounters); ++i) {
        AddSample(families[i],
                  {{"model", model->name()}, {"version", absl::StrCat(model->version())}},
                  kModelCounters[i].read(statistics));
      }
    }

    for (const DeviceMetric& metric : kDeviceMetrics) {
      families.push_back({metric.name, metric.help, metric.type});
      for (const Device* device : models_.engine().devices()) {
        AddSample(families.back(), {{"device", device->name()}},
                  metric.read(models_.engine().selector(*device)));
      }
    }
    return families;
  }

 private:
  ModelRegistry& models_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& address,
                                                                    ModelRegistry& models) {
  std::unique_ptr<MetricsServer> self(new MetricsServer);
  try {
    self->exposer_ = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat(
        "cannot serve metrics on ", address, ": the port is in use, or the host is not this one"));
  }
  self->collector_ = std::make_shared<Collector>(models);
  self->exposer_->RegisterCollectable(self->collector_);
  return self;
}

MetricsServer::~MetricsServer() = default;

int MetricsServer::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace quern::api
