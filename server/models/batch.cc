#include "server/models/batch.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "graph/ir/packed_strings.h"
#include "server/models/joining.h"

namespace quern {
namespace {

using Batch = std::span<Ticket* const>;

int64_t Samples(Batch batch) {
  int64_t samples = 0;
  for (const Ticket* ticket : batch) samples += ticket->samples;
  return samples;
}

absl::Status Split(std::vector<Output> outputs, const Ports& ports, Batch batch,
                   std::span<const Program::Inputs* const> requests) {
  std::vector<int64_t> samples;
  for (Ticket* ticket : batch) {
    ticket->results.emplace(outputs.size());
    samples.push_back(ticket->samples);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    Output& whole = outputs[i];
    ABSL_ASSIGN_OR_RETURN(std::vector<Dims> shapes,
                          ShapesOfParts(ports, i, whole.type.shape, requests, samples));
    if (whole.growing && shapes[0] != whole.type.shape) {
      ABSL_ASSIGN_OR_RETURN(whole, whole.Copy(*batch[0]->terms.memory, ports.outputs[i].name));
    }
    if (batch.size() == 1) {
      (*batch[0]->results)[i].emplace(std::move(whole)).type.shape = std::move(shapes[0]);
      continue;
    }
    const char* from = whole.data.data();
    for (size_t j = 0; j < batch.size(); ++j) {
      Output& part = (*batch[j]->results)[i].emplace(TensorType{whole.type.data_type, shapes[j]});
      const std::string_view own = PackedData(part.type, from);
      ABSL_RETURN_IF_ERROR(part.Allocate(std::ssize(own), *batch[j]->terms.memory, "a batch"));
      std::ranges::copy(own, part.data.data());
      from += own.size();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Effort> RunTogether(const BatchRunner& runner, Batch batch) {
  const absl::Time start = absl::Now();
  // What the requests share counts as the first one's.
  MemoryBudget& memory = *batch[0]->terms.memory;
  std::vector<const Program::Inputs*> requests;
  for (const Ticket* ticket : batch) requests.push_back(&ticket->inputs);
  ABSL_ASSIGN_OR_RETURN(const JoinedInputs joined, JoinInputs(runner.ports, requests, memory));
  const auto all_have_left = [batch] {
    return std::ranges::all_of(batch, [](const Ticket* ticket) { return ticket->has_left(); });
  };
  const absl::Duration joining = absl::Now() - start;
  Program::Result result;
  absl::Duration waiting;
  absl::Time computed;
  ABSL_RETURN_IF_ERROR(runner.state.Update(
      [&](std::span<const Tensor> variables) -> absl::StatusOr<Program::NextValues> {
        waiting = absl::Now() - start - joining;
        ABSL_ASSIGN_OR_RETURN(result, runner.program.Run(joined.inputs, variables,
                                                         {all_have_left, kMaxResponseBytes, memory,
                                                          runner.expected}));
        computed = absl::Now();
        return std::move(result.next_values);
      }));
  ABSL_RETURN_IF_ERROR(Split(std::move(result.outputs), runner.ports, batch, requests));
  const RunTimes times{joining + result.planning, result.computing, absl::Now() - computed,
                       result.usage.core_time};
  for (Ticket* ticket : batch) {
    ticket->start = start + waiting + result.queueing;
    ticket->times = times;
  }
  return result.usage.effort();
}

}  // namespace

std::optional<Effort> BatchRunner::Run(Batch batch) const {
  const absl::StatusOr<Effort> effort = RunTogether(*this, batch);
  if (effort.ok()) {
    on_run(Samples(batch), batch[0]->times);
    return *effort;
  }
  for (Ticket* ticket : batch) ticket->results.reset();
  if (batch.size() == 1) batch[0]->Fail(effort.status());
  for (size_t i = 0; batch.size() > 1 && i < batch.size(); ++i) Run(batch.subspan(i, 1));
  return std::nullopt;
}

}  // namespace quern
