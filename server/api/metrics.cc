#include "server/api/metrics.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"
#include "server/engine/system/nvml.h"
#include "server/models/python/python_model.h"
#include "server/models/servable/sequences.h"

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

// A device that is never idle gains one second each second, however many batches it runs at once.
// Unlike the time in the queue, this leaves out the delay for which a batch waits to fill.
double BusySeconds(const Statistics& counted, const Device& device) {
  RunTimes total;
  for (const auto& [samples, runs] : counted.runs_by_samples) total += runs.times;
  const auto* cpu = dynamic_cast<const Cpu*>(&device);
  const absl::Duration busy =
      total.preparing + (cpu ? total.core_time : total.computing) + total.delivering;
  return absl::ToDoubleSeconds(busy / (cpu ? cpu->threads() : Accelerator::kStreams));
}

// As in Triton, the configuration's tags become labels that start with an underscore.
Labels LabelsOf(const Model& model, Labels others = {}) {
  others.push_back({"model", model.name()});
  others.push_back({"version", absl::StrCat(model.version())});
  for (const auto& [name, value] : model.config().metric_tags())
    others.push_back({"_" + name, value});
  std::ranges::sort(others, {}, &prometheus::ClientMetric::Label::name);
  return others;
}

void AddModel(const Model& model, Scrape& scrape) {
  const Statistics counted = model.statistics();
  const Labels labels = LabelsOf(model);
  for (const ModelCounter& counter : kModelCounters)
    scrape.Add(counter.name, counter.help, MetricType::Counter, labels, counter.read(counted));
  for (size_t i = 0; i < counted.failures.size(); ++i) {
    scrape.Add("nv_inference_request_failure", "Requests that failed", MetricType::Counter,
               LabelsOf(model, {{"reason", Statistics::kFailureNames[i]}}), counted.failures[i]);
  }
  scrape.Add("nv_inference_pending_request_count", "Requests in the queue", MetricType::Gauge,
             labels, counted.pending);
  scrape.Add("quern_request_duration_seconds", "Time in successful requests", labels,
             counted.total);
  scrape.Add("quern_queue_duration_seconds", "Their time waiting for the device", labels,
             counted.queueing);
  if (const Sequences* sequences = model.sequences())
    scrape.Add("quern_live_sequences", "Sequences that have started and not ended",
               MetricType::Gauge, labels, sequences->live_count());
  const auto* graph = dynamic_cast<const GraphModel*>(&model);
  if (graph == nullptr) return;
  const Device& device = graph->program().device();
  scrape.Add("quern_busy_seconds_total", "Time for which its batches took the whole device",
             MetricType::Counter, LabelsOf(model, {{"device", device.name()}}),
             BusySeconds(counted, device));
}

void AddCustom(const CustomMetrics::Table& table, Scrape& scrape) {
  for (const auto& [key, series] : table) {
    Labels labels;
    for (const auto& [name, value] : key.second) labels.push_back({name, value});
    const MetricType type = series.kind == python::Metric::HISTOGRAM ? MetricType::Histogram
                            : series.kind == python::Metric::GAUGE   ? MetricType::Gauge
                                                                     : MetricType::Counter;
    // The serializer does not escape the help.
    const std::string help =
        absl::StrReplaceAll(series.description, {{"\\", "\\\\"}, {"\n", "\\n"}});
    prometheus::ClientMetric& sample = scrape.Add(key.first, help.c_str(), type, std::move(labels));
    sample.counter.value = sample.gauge.value = sample.histogram.sample_sum = series.value;
    for (const auto& [bound, count] : series.buckets)
      sample.histogram.bucket.push_back({sample.histogram.sample_count += count, bound});
  }
}

struct GpuMetric {
  const char* name;
  const char* help;
  std::optional<double> GpuLoad::* figure;
};

constexpr GpuMetric kGpuGauges[] = {
    {"nv_gpu_utilization", "Of the GPU, from 0 to 1", &GpuLoad::utilization},
    {"nv_gpu_memory_total_bytes", "Of the GPU", &GpuLoad::total_bytes},
    {"nv_gpu_memory_used_bytes", "By all processes", &GpuLoad::used_bytes},
    {"nv_gpu_power_usage", "In watts", &GpuLoad::watts},
    {"nv_gpu_power_limit", "In watts", &GpuLoad::most_watts},
};

void AddGpu(const GpuLoad& load, std::map<std::string, double>& first_joules, Scrape& scrape) {
  const Labels labels = {{"gpu_uuid", load.uuid}};
  for (const GpuMetric& gauge : kGpuGauges) {
    if (const std::optional<double> value = load.*gauge.figure)
      scrape.Add(gauge.name, gauge.help, MetricType::Gauge, labels, *value);
  }
  if (!load.joules) return;
  scrape.Add("nv_energy_consumption", "Of the GPU since the first scrape, in joules",
             MetricType::Counter, labels,
             *load.joules - first_joules.try_emplace(load.uuid, *load.joules).first->second);
}

void AddMachine(const MachineLoad& before, const MachineLoad& now, Scrape& scrape) {
  const auto ticks = static_cast<double>(std::max<int64_t>(now.ticks - before.ticks, 1));
  scrape.Add("nv_cpu_utilization", "Of the machine since the last scrape, from 0 to 1",
             MetricType::Gauge, {},
             static_cast<double>(now.busy_ticks - before.busy_ticks) / ticks);
  scrape.Add("nv_cpu_memory_used_bytes", "Of the machine", MetricType::Gauge, {}, now.used_bytes);
  scrape.Add("nv_cpu_memory_total_bytes", "Of the machine", MetricType::Gauge, {}, now.total_bytes);
}

}  // namespace

std::string Metrics::Text() {
  Scrape scrape;
  CustomMetrics::Table custom;
  for (const std::shared_ptr<Model>& model : models_.Models()) {
    AddModel(*model, scrape);
    scrape.Add("nv_model_load_duration_secs", "Time that loading all its versions took",
               MetricType::Gauge, LabelsOf(*model),
               absl::ToDoubleSeconds(models_.LoadTime(model->name())));
    if (const auto* python = dynamic_cast<const PythonModel*>(model.get()))
      python->metrics().AddTo(custom);
  }
  AddCustom(custom, scrape);
  for (const DeviceMetric& metric : kDeviceMetrics) {
    for (const Device* device : models_.engine().devices()) {
      scrape.Add(metric.name, metric.help, metric.type, {{"device", device->name()}},
                 metric.read(models_.engine().selector(*device)));
    }
  }
  if (hardware_.cpu) {
    const absl::MutexLock lock(mutex_);
    const MachineLoad now = ReadMachineLoad();
    AddMachine(std::exchange(last_load_, now), now, scrape);
  }
  if (hardware_.gpu) {
    const absl::MutexLock lock(mutex_);
    for (const Device* device : models_.engine().devices()) {
      const auto* gpu = dynamic_cast<const Accelerator*>(device);
      if (const std::optional<GpuLoad> load = gpu ? ReadGpuLoad(gpu->uuid()) : std::nullopt)
        AddGpu(*load, first_joules_, scrape);
    }
  }
  return prometheus::TextSerializer().Serialize(scrape.families);
}

}  // namespace quern::api
