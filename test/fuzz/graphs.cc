#include <list>

#include "absl/log/check.h"
#include "graph/ir/packed_strings.h"
#include "server/api/quern_messages.h"
#include "server/models/servable/ticket.h"
#include "test/fuzz/fixture.h"
#include "test/fuzz/targets.h"

namespace quern::fuzz {
namespace {

// Open extents become `extent`. The elements are small numbers, or else any bytes.
void Run(const std::shared_ptr<Model>& model, int64_t extent, bool tame) {
  MemoryBudget memory = Daemon().models.engine().cpu().memory().ForRequest();
  InferRequest request{.terms = {.has_left = PatientCaller().has_left, .memory = &memory}};
  std::list<std::string> contents;
  for (const Port& port : model->ports().inputs) {
    TensorType type = port.type;
    std::ranges::replace(type.shape, kOpen, extent);
    if (!CheckShape(type.shape).ok() ||
        type.bytes() > Daemon().models.engine().limits().tensor_bytes)
      return;
    std::string& data = contents.emplace_back(type.bytes(), 0);
    const int64_t step = tame ? ElementBytes(type.data_type) : 1;
    for (int64_t i = 0; i < type.bytes(); i += step)
      data[i] = static_cast<char>(tame ? i / step % 2 : i * i * 37 + i / 3 * 127);
    if (type.data_type == DataType::kString) {
      const std::string bytes = std::exchange(data, {});
      for (int64_t i = 0; i < type.elements(); ++i)
        AppendPacked(tame ? "1 Éa, b" : bytes.substr(8 * i, i % 8), data);
    }
    request.inputs.push_back({port.name, type, data});
  }
  const absl::StatusOr<InferResponse> response = InferAndWait(model, request);
  if (!response.ok()) return;
  for (const auto& [port, output] : response->outputs)
    CHECK_OK(CheckPacked(output.type, output.data));
}

void LoadAndRun(const std::string& file_name, std::string_view bytes) {
  ModelRegistry& models = Daemon().models;
  if (!models.Upload("fuzzed", ModelSource::FromMemory({{"1/" + file_name, bytes}}), {}).ok())
    return;
  const std::shared_ptr<GraphModel> model = *models.FindGraph("fuzzed");
  Run(model, /*extent=*/3, /*tame=*/true);
  Run(model, static_cast<int64_t>(bytes.size() % 3), /*tame=*/false);
  api::Export(*model, {}).IgnoreError();
  CHECK_OK(models.Unload("fuzzed"));
}

}  // namespace

void OnnxModel(std::string_view bytes) { LoadAndRun("model.onnx", bytes); }
void MgeModel(std::string_view bytes) { LoadAndRun("model.mge", bytes); }
void NativeGraph(std::string_view bytes) { LoadAndRun("model.quern", bytes); }

}  // namespace quern::fuzz
