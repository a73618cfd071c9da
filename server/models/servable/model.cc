#include "server/models/servable/model.h"

namespace quern {

Options Model::Host::WithDefaults(Options options) const {
  options.insert(default_options.begin(), default_options.end());
  return options;
}

Model::Model(const Host& host, const std::string& name, int64_t version,
             inference::ModelConfig config)
    : host_(host), config_(std::move(config)), version_(version) {
  config_.set_name(name);
}

Options Model::options() const {
  Options own;
  for (const auto& [key, parameter] : config_.parameters()) {
    if (key.starts_with(kOptionPrefix))
      own[key.substr(kOptionPrefix.size())] = parameter.string_value();
  }
  return host_.WithDefaults(std::move(own));
}

Statistics Model::statistics() const {
  const absl::MutexLock lock(statistics_mutex_);
  return statistics_;
}

void Model::CountRun(int64_t samples, const RunTimes& times) {
  const absl::MutexLock lock(statistics_mutex_);
  ++statistics_.run_count;
  Statistics::Runs& runs = statistics_.runs_by_samples[samples];
  ++runs.count;
  runs.times += times;
}

}  // namespace quern
