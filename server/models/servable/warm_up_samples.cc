#include "server/models/servable/warm_up_samples.h"

#include "server/engine/tuning/test_data.h"
#include "server/models/servable/tensor_files.h"

namespace quern {
namespace {

using Given = inference::ModelWarmup::Input;

absl::StatusOr<std::string> OneSample(const Given& given, const TensorType& type,
                                      const ModelSource& source) {
  if (given.input_data_type_case() == Given::INPUT_DATA_TYPE_NOT_SET)
    return InvalidArgument("expected zero_data, random_data or input_data_file");
  if (given.input_data_type_case() == Given::kInputDataFile)
    return ReadTensorFile(source, "warmup", given.input_data_file(), type);
  std::string data = PackedZeros(type);
  // Triton's random bytes make wild indices, and these do not.
  if (given.random_data()) FillRandomly(type.data_type, std::as_writable_bytes(std::span(data)), 1);
  return data;
}

absl::StatusOr<WarmUpSample::Input> ReadInput(const Given& given, std::optional<int64_t> batch,
                                              const ModelSource& source, MemoryBudget& memory) {
  TensorType one{.shape = {given.dims().begin(), given.dims().end()}};
  ABSL_ASSIGN_OR_RETURN(one.data_type, ParseConfiguredType(given.data_type()));
  WarmUpSample::Input input{.type = one};
  if (batch) input.type.shape.insert(input.type.shape.begin(), *batch);
  if (!IsStatic(one.shape))
    return InvalidArgument("expected dims with no -1, got ", ToString(one.shape));
  ABSL_RETURN_IF_ERROR(CheckShape(input.type.shape));
  ABSL_ASSIGN_OR_RETURN(input.reservation,
                        memory.Reserve(input.type.bytes() + one.bytes(), "its data"));
  ABSL_ASSIGN_OR_RETURN(const std::string sample, OneSample(given, one, source));
  const int64_t copies = sample.empty() ? 0 : batch.value_or(1);
  input.reservation.reset();
  ABSL_ASSIGN_OR_RETURN(input.reservation,
                        memory.Reserve((copies + 1) * std::ssize(sample), "its data"));
  input.data.reserve(copies * sample.size());
  for (int64_t i = 0; i < copies; ++i) input.data += sample;
  return input;
}

absl::StatusOr<WarmUpSample> ReadSample(const inference::ModelWarmup& given, int64_t max_batch_size,
                                        const ModelSource& source, MemoryBudget& memory) {
  if (const int64_t most = std::max<int64_t>(max_batch_size, 1); given.batch_size() > most)
    return InvalidArgument("expected a batch_size of at most ", most, ", got ", given.batch_size());
  WarmUpSample sample{given.name(), std::max<int64_t>(given.count(), 1)};
  const std::optional<int64_t> batch =
      max_batch_size > 0 ? std::optional<int64_t>(given.batch_size()) : std::nullopt;
  // In a fixed order, since an upload is stored as it is read.
  for (const auto& [name, input] :
       std::map<std::string, Given>(given.inputs().begin(), given.inputs().end())) {
    ABSL_ASSIGN_OR_RETURN(sample.inputs.emplace_back(), ReadInput(input, batch, source, memory),
                          _.SetPrepend() << "input '" << name << "': ");
    sample.inputs.back().name = name;
  }
  return sample;
}

}  // namespace

std::vector<NamedInput> WarmUpSample::AsRequest() const {
  std::vector<NamedInput> named;
  named.reserve(inputs.size());
  for (const Input& input : inputs) named.push_back({input.name, input.type, input.data});
  return named;
}

absl::StatusOr<std::vector<WarmUpSample>> ReadWarmUpSamples(const inference::ModelConfig& config,
                                                            const ModelSource& source,
                                                            MemoryBudget& memory) {
  std::vector<WarmUpSample> samples;
  for (const inference::ModelWarmup& given : config.model_warmup()) {
    if (given.batch_size() == 0) continue;
    ABSL_ASSIGN_OR_RETURN(samples.emplace_back(),
                          ReadSample(given, config.max_batch_size(), source, memory),
                          _.SetPrepend() << "model_warmup '" << given.name() << "': ");
  }
  return samples;
}

}  // namespace quern
