#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/engine/program.h"
#include "server/models/statistics.h"

namespace quern {

// What a user may say about a model beyond its graph.
struct ModelSettings {
  struct Tensor {
    std::string name;
    std::optional<DataType> data_type;
    // Without the batch axis if there is a max_batch_size.
    std::optional<Dims> shape;
  };
  // If positive, the first axis of every input and output is a batch of at most this many.
  int64_t max_batch_size = 0;
  // They must agree with the graph. An input's shape may close open extents.
  std::vector<Tensor> inputs, outputs;
  Options options;
};

// Borrows from the message that carried it.
struct InferRequest {
  struct Input {
    std::string_view name;
    TensorType type;
    std::string_view data;
  };
  std::vector<Input> inputs;
  // Empty asks for all.
  std::vector<std::string_view> outputs;
  Program::Caller caller;
};

struct InferResponse {
  // The names are valid while the model lives.
  std::vector<std::pair<std::string_view, Output>> outputs;
};

// A loaded model. Thread-safe.
class Model {
 public:
  static absl::StatusOr<std::shared_ptr<Model>> Create(Engine& engine, std::string name,
                                                       int64_t version, Graph graph,
                                                       ModelSettings settings,
                                                       std::shared_ptr<VariableStore> state,
                                                       const Observer& observer);

  ~Model();

  const std::string& name() const { return name_; }
  int64_t version() const { return version_; }
  const ModelSettings& settings() const { return settings_; }
  Program& program() const { return *program_; }
  const std::shared_ptr<VariableStore>& state() const { return state_; }
  std::vector<const Value*> inputs() const;
  std::vector<const Value*> outputs() const;

  // Counts in the statistics before it returns, even if the request failed to decode.
  absl::StatusOr<InferResponse> Infer(const absl::StatusOr<InferRequest>& request);
  Statistics statistics() const;

 private:
  Model() = default;
  absl::StatusOr<InferResponse> Execute(const InferRequest& request, absl::Time start);
  absl::Status CheckBatch(const Signature& signature) const;

  std::string name_;
  int64_t version_ = 1;
  ModelSettings settings_;
  std::unique_ptr<Program> program_;
  std::shared_ptr<VariableStore> state_;

  mutable absl::Mutex mutex_;
  Statistics statistics_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
