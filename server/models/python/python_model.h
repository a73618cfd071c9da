#pragma once

#include <deque>

#include "server/models/python/python_worker.h"
#include "server/models/servable/warm_up_samples.h"

namespace quern {

// A model in Triton's Python form, with a worker process for each instance.
class PythonModel final : public Model {
 public:
  struct Runtime {
    // Empty if the operator has allowed no Python models.
    std::string interpreter;
    // What each worker runs.
    std::filesystem::path script;
  };
  static absl::StatusOr<std::shared_ptr<PythonModel>> Create(
      const Host& host, const Runtime& runtime, const std::string& name, int64_t version,
      ModelLayout layout, const ModelSource& source, const Observer& observer);
  ~PythonModel() override { Stop(); }

  const CustomMetrics& metrics() const { return *metrics_; }
  absl::Status Health() const override;
  void Stop() override;

 private:
  using Model::Model;

  // Returns the configuration as the model has completed it.
  absl::StatusOr<inference::ModelConfig> StartWorkers(const Runtime& runtime,
                                                      const std::filesystem::path& folder,
                                                      const std::string& file, const Policy& policy,
                                                      const Observer& observer);
  absl::Status OpenLines();
  void Start(Ticket& ticket, bool may_block) override;
  // Waits for one that is both free and ready, as long as one may become so.
  size_t BorrowWorker(std::span<Scheduler::Job* const> jobs);
  // Any free worker will do, unless the line is one's own.
  std::optional<Effort> Run(std::optional<size_t> worker, std::span<Scheduler::Job* const> jobs);

  std::vector<std::shared_ptr<PythonWorker>> workers_;
  // One for them all. With sequences, which must stay with their workers, each has its own.
  std::deque<Scheduler::Line> lines_;
  const std::shared_ptr<CustomMetrics> metrics_ = std::make_shared<CustomMetrics>();
  absl::Mutex mutex_;
  absl::CondVar freed_;
  std::vector<size_t> free_workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
