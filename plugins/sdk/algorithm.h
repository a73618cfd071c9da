// The one interface that every algorithm of every operator implements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "plugins/sdk/problem.h"

namespace quern::sdk {

// How a plugin fails. The glue turns it into a status. Never throw from inside ParallelFor.
class Error : public std::runtime_error {
 public:
  Error(QuernStatus status, const std::string& message) : runtime_error(message), status_(status) {}
  QuernStatus status() const { return status_; }

 private:
  QuernStatus status_;
};

// The device is beyond use until the process restarts.
class DeviceLost : public Error {
 public:
  explicit DeviceLost(const std::string& message) : Error(QUERN_UNAVAILABLE, message) {}
};

// The memory and the threads that the host lends to one call.
class Call {
 public:
  explicit Call(const QuernCall& call) : call_(call) {}

  // By the problem's numbering. Null for a negative index, which stands for an absent input.
  template <typename T = float>
  T* tensor(int64_t index) const {
    return index < 0 ? nullptr : static_cast<T*>(call_.tensors[index]);
  }
  void* packed() const { return call_.packed; }
  std::byte* workspace() const { return static_cast<std::byte*>(call_.workspace); }
  void* native_stream() const { return call_.native_stream; }

  // The same call on other memory, for a kernel that runs another.
  QuernCall With(void* const* tensors, void* workspace) const {
    QuernCall other{};
    std::memcpy(&other, &call_, std::min(call_.struct_size, sizeof(other)));
    other.tensors = tensors;
    other.workspace = workspace;
    return other;
  }

  // For an output whose size depends on the data. It is dense.
  template <typename T>
  T* AllocateOutput(std::span<const int64_t> shape) const {
    void* memory = call_.allocate_output(call_.host, 0, shape.size(), shape.data());
    if (memory == nullptr) throw Error(QUERN_RESOURCE_EXHAUSTED, "no memory for the output");
    return static_cast<T*>(memory);
  }

  // Whether nobody wants the result any more. A loop that may take long should ask, and return.
  bool IsAbandoned() const { return CanBeAbandoned() && call_.is_abandoned(call_.host) != 0; }
  // Not for tasks, which must not throw.
  void StopIfAbandoned() const {
    if (IsAbandoned()) throw Error(QUERN_CANCELLED, "cancelled");
  }

  // Calls task(index, worker) for each index in [0, count). If the call is abandoned it skips the
  // rest and throws, so that no later step reads what is missing. Within a task it does neither.
  template <typename Task>
  void ParallelFor(int64_t count, Task task) const {
    if (!TryParallelFor(count, std::move(task))) StopIfAbandoned();
  }
  // It returns false in place of throwing.
  template <typename Task>
  bool TryParallelFor(int64_t count, Task task) const {
    const QuernTask invoke = [](void* closure, int64_t index, uint32_t worker) {
      (*static_cast<Task*>(closure))(index, int64_t{worker});
    };
    if (CanBeAbandoned())
      return call_.parallel_for_unless_abandoned(call_.host, count, invoke, &task) == 0;
    call_.parallel_for(call_.host, count, invoke, &task);
    return true;
  }

 private:
  // A host from before ABI 1.2 never says so.
  bool CanBeAbandoned() const { return call_.struct_size > offsetof(QuernCall, is_abandoned); }

  const QuernCall& call_;
};

// Immutable, since runs may overlap. Run should allocate nothing.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void Pack(const Call& /*call*/) const {}
  virtual void Run(const Call& call) const = 0;
};

// See QuernCandidate. Listing candidates should be cheap: leave tables and code to `create`.
struct Candidate {
  std::string name;
  QuernCategory category = QUERN_CATEGORY_DIRECT;
  uint32_t attributes = QUERN_ALGORITHM_REPRODUCIBLE;
  std::string unusable_reason;
  double estimated_seconds = 0;
  int64_t workspace_bytes = 0;
  int64_t packed_bytes = 0;
  uint64_t packed_inputs = 0;
  std::string packing;
  uint64_t overwritable_inputs = 0;
  // An algorithm that keeps an address among its packed weights must clear the default.
  uint32_t flags = QUERN_CANDIDATE_PORTABLE_PACKING;
  std::function<std::unique_ptr<Kernel>()> create;
};
using Candidates = std::vector<Candidate>;

// A `create` function that constructs a K from copies of the arguments.
template <typename K, typename... Arguments>
auto Factory(Arguments... arguments) {
  return [... arguments = std::move(arguments)] { return std::make_unique<K>(arguments...); };
}

// Appends the candidates that it has for a problem, which for most problems is none.
using Algorithm = void (*)(const Problem&, Candidates&);

}  // namespace quern::sdk
