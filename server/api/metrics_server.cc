#include "server/api/metrics_server.h"

#include <cmath>

#include "prometheus/collectable.h"
#include "prometheus/exposer.h"
#include "prometheus/metric_family.h"
#include "server/engine/system/machine.h"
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
    {"nv_inference_count", "Samples inferred", [](const Statistics& s) { return s.samples; }},
    {"nv_inference_exec_count", "Batches run", [](const Statistics& s) { return s.run_count; }},
    {"nv_inference_request_duration_us", "Time in successful requests",
     [](const Statistics& s) { return Microseconds(s.total.sum); }},
    {"nv_inference_queue_duration_us", "Time waiting for the device",
     [](const Statistics& s) { return Microseconds(s.queueing.sum); }},
    {"nv_inference_compute_input_duration_us", "Time joining a batch and finding its plan",
     [](const Statistics& s) { return Microseconds(s.times.preparing); }},
    {"nv_inference_compute_infer_duration_us", "Engine time",
     [](const Statistics& s) { return Microseconds(s.times.computing); }},
    {"nv_inference_compute_output_duration_us", "Time splitting a batch and delivering outputs",
     [](const Statistics& s) { return Microseconds(s.times.delivering); }},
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

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Scrape {
 public:
  prometheus::ClientMetric& Add(const std::string& name, const char* help, MetricType type,
                                Labels labels) {
    auto family = std::ranges::find(families, name, &MetricFamily::name);
    if (family == families.end()) family = families.insert(family, {name, help, type});
    prometheus::ClientMetric& sample = family->metric.emplace_back();
    sample.label = std::move(labels);
    return sample;
  }
  void Add(const std::string& name, const char* help, MetricType type, Labels labels, auto value) {
    prometheus::ClientMetric& sample = Add(name, help, type, std::move(labels));
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
  }
  void Add(const std::string& name, const char* help, Labels labels,
           const LatencyHistogram& latencies) {
    auto& histogram = Add(name, help, MetricType::Histogram, std::move(labels)).histogram;
    const auto& bounds = LatencyHistogram::kBoundSeconds;
    for (size_t i = 0; i < latencies.counts.size(); ++i) {
      histogram.sample_count += latencies.counts[i];
      histogram.bucket.push_back(
          {histogram.sample_count, i < bounds.size() ? bounds[i] : HUGE_VAL});
    }
    histogram.sample_sum = absl::ToDoubleSeconds(latencies.sum);
  }

  std::vector<MetricFamily> families;
};

void AddModel(const Model& model, Scrape& scrape) {
  const Statistics counted = model.statistics();
  const Labels labels = {{"model", model.name()}, {"version", absl::StrCat(model.version())}};
  for (const ModelCounter& counter : kModelCounters)
    scrape.Add(counter.name, counter.help, MetricType::Counter, labels, counter.read(counted));
  for (size_t i = 0; i < counted.failures.size(); ++i) {
    scrape.Add("nv_inference_request_failure", "Requests that failed", MetricType::Counter,
               {labels[0], {"reason", Statistics::kFailureNames[i]}, labels[1]},
               counted.failures[i]);
  }
  scrape.Add("nv_inference_pending_request_count", "Requests in the queue", MetricType::Gauge,
             labels, counted.pending);
  scrape.Add("quern_request_duration_seconds", "Time in successful requests", labels,
             counted.total);
  scrape.Add("quern_queue_duration_seconds", "Their time waiting for the device", labels,
             counted.queueing);
}

// Reads the numbers when scraped, so requests pay nothing for metrics.
class Collector : public prometheus::Collectable {
 public:
  explicit Collector(ModelRegistry& models) : models_(models) {}

  std::vector<MetricFamily> Collect() const override {
    Scrape scrape;
    for (const std::shared_ptr<Model>& model : models_.Models()) AddModel(*model, scrape);
    for (const DeviceMetric& metric : kDeviceMetrics) {
      for (const Device* device : models_.engine().devices()) {
        scrape.Add(metric.name, metric.help, metric.type, {{"device", device->name()}},
                   metric.read(models_.engine().selector(*device)));
      }
    }
    AddMachine(scrape);
    return std::move(scrape.families);
  }

 private:
  void AddMachine(Scrape& scrape) const {
    const absl::MutexLock lock(mutex_);
    const MachineLoad now = ReadMachineLoad(), before = std::exchange(last_load_, now);
    const auto ticks = static_cast<double>(std::max<int64_t>(now.ticks - before.ticks, 1));
    scrape.Add("nv_cpu_utilization", "Of the machine since the last scrape, from 0 to 1",
               MetricType::Gauge, {},
               static_cast<double>(now.busy_ticks - before.busy_ticks) / ticks);
    scrape.Add("nv_cpu_memory_used_bytes", "Of the machine", MetricType::Gauge, {}, now.used_bytes);
    scrape.Add("nv_cpu_memory_total_bytes", "Of the machine", MetricType::Gauge, {},
               now.total_bytes);
  }

  ModelRegistry& models_;
  mutable absl::Mutex mutex_;
  mutable MachineLoad last_load_ ABSL_GUARDED_BY(mutex_) = ReadMachineLoad();
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const Endpoint& endpoint,
                                                                    ModelRegistry& models) {
  std::unique_ptr<MetricsServer> self(new MetricsServer);
  try {
    self->exposer_ = std::make_unique<prometheus::Exposer>(endpoint.Address());
  } catch (const std::exception&) {
    return endpoint.CannotListen("metrics");
  }
  self->collector_ = std::make_shared<Collector>(models);
  self->exposer_->RegisterCollectable(self->collector_);
  return self;
}

MetricsServer::~MetricsServer() = default;

int MetricsServer::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace quern::api
