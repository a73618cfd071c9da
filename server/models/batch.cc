#include "server/models/batch.h"

#include <algorithm>
#include <climits>

#include "absl/time/clock.h"

namespace quern {
namespace {

using Batch = std::span<Work* const>;

// A reply holds 2 GiB, names and shapes included.
constexpr int64_t kMaxOutputBytes = INT_MAX - (1 << 20);

int64_t Samples(Batch batch) {
  int64_t samples = 0;
  for (const Work* work : batch) samples += work->samples;
  return samples;
}

absl::StatusOr<Allocation> Join(Batch batch, size_t input, DataType type, MemoryBudget& memory) {
  const auto bytes_of = [&](const Work* work) {
    return TensorType{type, work->inputs.signature[input]}.bytes();
  };
  int64_t bytes = 0;
  for (const Work* work : batch) bytes += bytes_of(work);
  ABSL_ASSIGN_OR_RETURN(Allocation joined, memory.Allocate(bytes, "a batch"));
  std::byte* to = joined.get();
  for (const Work* work : batch)
    to = std::copy_n(static_cast<const std::byte*>(work->inputs.data[input]), bytes_of(work), to);
  return joined;
}

absl::Status Split(const std::vector<Output>& outputs, Batch batch, MemoryBudget& memory) {
  for (Work* work : batch) work->outputs.emplace();
  for (const Output& whole : outputs) {
    if (whole.type.rank() == 0 || whole.type.shape[0] != Samples(batch))
      return InvalidArgument("an output is no batch");
    const char* from = whole.data.data();
    for (Work* work : batch) {
      Output& part = work->outputs->emplace_back();
      part.type = whole.type;
      part.type.shape[0] = work->samples;
      ABSL_RETURN_IF_ERROR(part.Allocate(memory, "a batch"));
      std::copy_n(from, part.data.size(), part.data.data());
      from += part.data.size();
    }
  }
  return absl::OkStatus();
}

absl::Status RunTogether(Program& program, State& state, MemoryBudget& memory, Batch batch) {
  const absl::Time start = absl::Now();
  const bool alone = batch.size() == 1;
  Program::Inputs together = alone ? Program::Inputs() : batch[0]->inputs;
  std::vector<Allocation> joined;
  const Graph& graph = program.graph();
  for (size_t i = 0; i < together.data.size(); ++i) {
    if (together.data[i] == nullptr) continue;
    ABSL_ASSIGN_OR_RETURN(joined.emplace_back(),
                          Join(batch, i, graph.values[graph.inputs[i]].type.data_type, memory));
    together.data[i] = joined.back().get();
    together.signature[i][0] = Samples(batch);
  }
  const auto all_have_left = [batch] {
    return std::ranges::all_of(batch, [](const Work* work) { return work->has_left(); });
  };
  const absl::Duration joining = absl::Now() - start;
  Program::Result result;
  absl::Duration waiting;
  absl::Time computed;
  ABSL_RETURN_IF_ERROR(
      state.Update([&](std::span<const Tensor> variables) -> absl::StatusOr<Program::NextValues> {
        waiting = absl::Now() - start - joining;
        ABSL_ASSIGN_OR_RETURN(result, program.Run(alone ? batch[0]->inputs : together, variables,
                                                  {all_have_left, kMaxOutputBytes}));
        computed = absl::Now();
        return std::move(result.next_values);
      }));
  if (alone) {
    batch[0]->outputs = std::move(result.outputs);
  } else {
    ABSL_RETURN_IF_ERROR(Split(result.outputs, batch, memory));
  }
  const RunTimes times{joining + result.planning, result.computing, absl::Now() - computed};
  for (Work* work : batch) {
    work->start = start + waiting + result.queueing;
    work->times = times;
  }
  return absl::OkStatus();
}

}  // namespace

void RunBatch(Program& program, State& state, MemoryBudget& memory, Batch batch,
              absl::FunctionRef<void(int64_t samples, const RunTimes&)> on_run) {
  const absl::Status status = RunTogether(program, state, memory, batch);
  if (status.ok()) {
    on_run(Samples(batch), batch[0]->times);
  } else if (batch.size() == 1) {
    batch[0]->outputs = status;
  } else {
    for (size_t i = 0; i < batch.size(); ++i)
      RunBatch(program, state, memory, batch.subspan(i, 1), on_run);
  }
}

}  // namespace quern
