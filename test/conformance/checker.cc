#include "test/conformance/checker.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "absl/strings/str_format.h"

namespace quern::conformance {
namespace {

// As a float it is NaN, which spreads into any result that reads it.
constexpr char kPoison = static_cast<char>(0xFF);

// Lies against an unmapped page, so that even a read past that end faults.
class GuardedBuffer {
 public:
  GuardedBuffer(int64_t bytes, bool guard_start, int64_t alignment = 1) : bytes_(bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE), body = (bytes + page - 1) / page * page;
    mapped_bytes_ = body + 2 * page;
    mapping_ = static_cast<char*>(
        mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + page, body, PROT_READ | PROT_WRITE);
    data_ = mapping_ + page + (guard_start ? 0 : (body - bytes) / alignment * alignment);
    Poison();
  }
  ~GuardedBuffer() { munmap(mapping_, mapped_bytes_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  char* data() const { return data_; }
  std::string Content() const { return {data_, static_cast<size_t>(bytes_)}; }
  void Poison() const { std::memset(data_, kPoison, bytes_); }

 private:
  char *mapping_, *data_;
  int64_t mapped_bytes_, bytes_;
};

template <typename Body>
auto WithElementType(DataType type, Body body) {
  switch (type.storage()) {
    case DataType::kFloat32:
      return body(float{});
    case DataType::kInt64:
      return body(int64_t{});
    case DataType::kInt32:
      return body(int32_t{});
    case DataType::kInt16:
      return body(int16_t{});
    case DataType::kInt8:
      return body(int8_t{});
    case DataType::kUint8:
      return body(uint8_t{});
    default:
      std::abort();
  }
}

void Scatter(const Array& array, const Problem::Operand& tensor, char* memory) {
  WithElementType(tensor.data_type, [&]<typename T>(T) {
    for (size_t i = 0; i < array.values.size(); ++i) {
      reinterpret_cast<T*>(memory)[tensor.layout.OffsetOf(i)] = static_cast<T>(array.values[i]);
    }
  });
}

std::string Compare(std::string memory, const Problem::Operand& tensor, const Array& expected,
                    const Candidate& candidate) {
  // Winograd mixes the errors of a whole tile, and amplifies them.
  const bool winograd = candidate.category == QUERN_CATEGORY_WINOGRAD;
  const double largest = std::ranges::max(expected.magnitudes);
  const int64_t bytes = ElementBytes(tensor.data_type);
  for (size_t i = 0; i < expected.values.size(); ++i) {
    char* element = &memory[tensor.layout.OffsetOf(i) * bytes];
    // A float32 overflows where the reference does not.
    const double want =
        std::abs(expected.values[i]) > 3.5e38 ? expected.values[i] * INFINITY : expected.values[i];
    const double got = WithElementType(tensor.data_type, [&]<typename T>(T value) {
      std::memcpy(&value, element, sizeof(T));
      return static_cast<double>(value);
    });
    // An integer must be a nearest one. Floats flush to zero below the smallest normal one.
    const double tolerance = !IsFloat(tensor.data_type) ? 0.500001
                             : winograd                 ? 1e-5 * largest
                                                        : 1e-6 * expected.magnitudes[i] + 2e-38;
    const bool close = std::isfinite(want) ? std::abs(got - want) <= tolerance
                                           : got == want || (std::isnan(got) && std::isnan(want));
    if (!close) return absl::StrFormat("element %d is %.9g instead of %.9g", i, got, want);
    std::memset(element, kPoison, bytes);
  }
  return memory.find_first_not_of(kPoison) == std::string::npos
             ? ""
             : "wrote between the output's elements";
}

class Run {
 public:
  Run(Device& device, const TestCase& test, const Candidate& candidate, bool guard_start)
      : device_(device),
        problem_(test.problem()),
        candidate_(candidate),
        packed_(candidate.packed_bytes, guard_start, QUERN_ALIGNMENT),
        workspace_(candidate.workspace_bytes, guard_start, QUERN_ALIGNMENT) {
    for (size_t i = 0; i <= problem_.input_count; ++i) {
      const Problem::Operand& tensor = problem_.tensors[i];
      tensors_.emplace_back(tensor.layout.Span() * ElementBytes(tensor.data_type), guard_start);
      if (i < problem_.input_count) Scatter(test.inputs()[i], tensor, tensors_[i].data());
    }
  }

  absl::Status Prepare() {
    ABSL_ASSIGN_OR_RETURN(kernel_, device_.CreateKernel(problem_, candidate_));
    if (candidate_.packed_bytes == 0) return absl::OkStatus();
    Device::Turn turn(device_, Priority::kRequest);
    return kernel_->Pack(turn.Call(Pointers(/*packed=*/true).data(), packed_.data(), nullptr));
  }

  // Puts the output in tensor `target`, which is the output's own or an input's.
  absl::StatusOr<std::string> Into(size_t target) {
    const std::string before = Untouchable(target);
    tensors_.back().Poison();
    workspace_.Poison();
    std::vector<void*> pointers = Pointers(/*packed=*/false);
    pointers.back() = tensors_[target].data();
    Device::Turn turn(device_, Priority::kRequest);
    ABSL_RETURN_IF_ERROR(
        kernel_->Run(turn.Call(pointers.data(), packed_.data(), workspace_.data())));
    if (Untouchable(target) != before)
      return absl::InternalError("changed an input or its packed weights");
    return tensors_[target].Content();
  }

 private:
  std::vector<void*> Pointers(bool packed) const {
    std::vector<void*> pointers(tensors_.size());
    for (size_t i = 0; i < problem_.input_count; ++i) {
      if (candidate_.Packs(i) == packed) pointers[i] = tensors_[i].data();
    }
    return pointers;
  }
  std::string Untouchable(size_t target) const {
    std::string content = packed_.Content();
    for (size_t i = 0; i < problem_.input_count; ++i)
      content += i == target ? "" : tensors_[i].Content();
    return content;
  }

  Device& device_;
  const Problem& problem_;
  const Candidate& candidate_;
  std::deque<GuardedBuffer> tensors_;
  GuardedBuffer packed_, workspace_;
  std::optional<Kernel> kernel_;
};

absl::StatusOr<std::string> Check(Device& device, const TestCase& test, const Array& expected,
                                  const Candidate& candidate) {
  const Problem& problem = test.problem();
  for (size_t i = 0; i < problem.input_count; ++i) {
    if (candidate.Packs(i) && !problem.tensors[i].constant)
      return "packs an input that is not constant";
  }
  std::string first;
  for (bool guard_start : {false, true}) {
    Run run(device, test, candidate, guard_start);
    ABSL_RETURN_IF_ERROR(run.Prepare());
    ABSL_ASSIGN_OR_RETURN(const std::string output, run.Into(problem.input_count));
    if (output != first) {
      if (guard_start && (candidate.attributes & QUERN_ALGORITHM_REPRODUCIBLE) != 0) {
        return "gave other bits in a second run";
      }
      if (std::string fault = Compare(output, problem.output(), expected, candidate);
          !fault.empty())
        return fault;
      first = output;
    }
    // The two runs try the first and the last input that the output may overwrite.
    std::vector<size_t> targets;
    for (size_t i = 0; i < problem.input_count; ++i) {
      const Problem::Operand& input = problem.tensors[i];
      if ((candidate.overwritable_inputs >> i & 1) != 0 &&
          input.layout == problem.output().layout &&
          ElementBytes(input.data_type) == ElementBytes(problem.output().data_type)) {
        targets.push_back(i);
      }
    }
    if (targets.empty()) continue;
    ABSL_ASSIGN_OR_RETURN(const std::string in_place,
                          run.Into(guard_start ? targets.front() : targets.back()));
    if (in_place != output) return "gave another answer in place";
  }
  return "";
}

}  // namespace

std::string FindFault(Device& device, const TestCase& test, const Array& expected,
                      const Candidate& candidate) {
  const absl::StatusOr<std::string> fault = Check(device, test, expected, candidate);
  return fault.ok() ? *fault : std::string(fault.status().message());
}

}  // namespace quern::conformance
