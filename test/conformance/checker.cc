#include "test/conformance/checker.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/str_format.h"
#include "server/engine/device/stream.h"
#include "test/conformance/guarded_buffer.h"

namespace quern::conformance {
namespace {

using Guard = GuardedBuffer::Guard;

// Only for values that it holds exactly.
struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(double value)
      : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename Body>
auto WithElementType(DataType type, Body body) {
  switch (type.storage()) {
    case DataType::kFloat32:
      return body(float{});
    case DataType::kFloat16:
      return body(_Float16{});
    case DataType::kBfloat16:
      return body(Bfloat16{});
    case DataType::kInt64:
      return body(int64_t{});
    case DataType::kInt32:
      return body(int32_t{});
    case DataType::kInt16:
      return body(int16_t{});
    case DataType::kInt8:
      return body(int8_t{});
    case DataType::kUint8:
    case DataType::kBool:
      return body(uint8_t{});
    default:
      std::abort();
  }
}

// Of its elements in row-major order. Layout::OffsetOf's divisions took a fifth of the suite's
// time.
std::vector<int64_t> Offsets(const Layout& layout) {
  std::vector<int64_t> offsets = {layout.offset()};
  for (size_t axis = layout.shape().size(); axis-- > 0;) {
    const size_t inner = offsets.size();
    offsets.resize(inner * layout.shape()[axis]);
    for (size_t i = inner; i < offsets.size(); ++i)
      offsets[i] = offsets[i - inner] + layout.strides()[axis];
  }
  return offsets;
}

// The gaps between its elements are poisoned.
std::string Scattered(const Array& array, const Problem::Operand& tensor) {
  std::string memory(tensor.layout.Span() * ElementBytes(tensor.data_type), kPoison);
  const std::vector<int64_t> offsets = Offsets(tensor.layout);
  WithElementType(tensor.data_type, [&]<typename T>(T) {
    for (size_t i = 0; i < array.values.size(); ++i) {
      const auto value = static_cast<T>(array.values[i]);
      std::memcpy(&memory[offsets[i] * sizeof(T)], &value, sizeof(T));
    }
  });
  return memory;
}

// The error of a float32 result, as a share of its magnitude. A hazard can leave one term, such as
// the bias, far above all the others, and then every addition rounds at that term's size.
double RelativeRounding(const TestCase& test, const Array& expected) {
  const double terms = test.problem().Flops() / 2 / static_cast<double>(expected.values.size());
  return test.hazard().empty() ? 1e-6 : std::max(1e-6, 2e-7 * std::sqrt(terms));
}

// `largest` is of all the magnitudes.
double Tolerance(const Array& expected, size_t i, double largest, double relative_rounding,
                 const Candidate& candidate) {
  // An integer must be a nearest one.
  if (!IsFloat(expected.type)) return 0.500001;
  // With ten bits, two truncated factors cost 2^-9. With bfloat16's seven, they cost 2^-6.
  const bool ten_bits =
      expected.type == DataType::kFloat16 || candidate.Is(QUERN_ALGORITHM_REDUCED_PRECISION);
  const double reduced = candidate.Is(QUERN_ALGORITHM_BFLOAT16) ? 1.6e-2 : 2e-3;
  // The last terms are two steps between subnormals.
  const double rounding = ten_bits ? reduced * expected.magnitudes[i] + 1e-7
                                   : relative_rounding * expected.magnitudes[i] + 3e-45;
  if (candidate.category != QUERN_CATEGORY_WINOGRAD) return rounding;
  // Winograd mixes the errors of a whole tile, and amplifies them. Still, an output answers to its
  // own window, however large the inputs beside it are.
  return std::min(ten_bits ? 2e-3 * largest + 1e-7 : 1e-5 * largest,
                  1e-3 * expected.window_magnitudes[i] + rounding);
}

std::string Compare(std::string memory, const TestCase& test, const Array& expected,
                    const Candidate& candidate) {
  const Problem::Operand& tensor = test.problem().output();
  const double largest = std::ranges::max(expected.magnitudes);
  const double relative_rounding = RelativeRounding(test, expected);
  const int64_t bytes = ElementBytes(tensor.data_type);
  const std::vector<int64_t> offsets = Offsets(tensor.layout);
  for (size_t i = 0; i < expected.values.size(); ++i) {
    char* element = &memory[offsets[i] * bytes];
    const double want = expected.values[i];
    const double got = WithElementType(tensor.data_type, [&]<typename T>(T value) {
      std::memcpy(&value, element, sizeof(T));
      return static_cast<double>(value);
    });
    const double tolerance = Tolerance(expected, i, largest, relative_rounding, candidate);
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
  Run(Device& device, const TestCase& test, const Candidate& candidate)
      : device_(device), test_(test), problem_(test.problem()), candidate_(candidate) {}

  absl::Status Prepare(const Kernel& kernel, Guard guard) {
    kernel_ = kernel;
    ABSL_ASSIGN_OR_RETURN(
        packed_, GuardedBuffer::Create(device_, candidate_.packed_bytes, QUERN_ALIGNMENT, guard));
    ABSL_ASSIGN_OR_RETURN(workspace_, GuardedBuffer::Create(device_, candidate_.workspace_bytes,
                                                            QUERN_ALIGNMENT, guard));
    for (size_t i = 0; i <= problem_.input_count; ++i) {
      const Problem::Operand& tensor = problem_.tensors[i];
      const int64_t element_bytes = ElementBytes(tensor.data_type);
      ABSL_ASSIGN_OR_RETURN(
          tensors_.emplace_back(),
          GuardedBuffer::Create(device_, tensor.layout.Span() * element_bytes,
                                device_.side() == Side::kHost ? element_bytes : tensor.alignment,
                                guard));
      if (i == problem_.input_count) break;
      ABSL_RETURN_IF_ERROR(tensors_[i]->Write(Scattered(test_.inputs()[i], tensor)));
    }
    if (candidate_.packed_bytes == 0) return absl::OkStatus();
    return device_.WithTurn(Priority::kRequest, [&](Turn& turn) {
      return kernel.Pack(
          turn.Call(Pointers(/*packed=*/true).data(), packed_->data(), nullptr, nullptr));
    });
  }

  // Puts the output in tensor `target`, which is the output's own or an input's.
  absl::StatusOr<std::string> Into(size_t target, bool replayed = false) {
    ABSL_ASSIGN_OR_RETURN(const std::string before, Untouchable(target));
    ABSL_RETURN_IF_ERROR(tensors_.back()->Poison());
    ABSL_RETURN_IF_ERROR(workspace_->Poison());
    std::vector<void*> pointers = Pointers(/*packed=*/false);
    pointers.back() = tensors_[target]->data();
    ABSL_RETURN_IF_ERROR(device_.WithTurn(Priority::kRequest, [&](Turn& turn) {
      const auto run = [&] {
        return kernel_->Run(
            turn.Call(pointers.data(), packed_->data(), workspace_->data(), nullptr));
      };
      return replayed ? dynamic_cast<Stream&>(turn).RecordAndReplay(run) : run();
    }));
    ABSL_ASSIGN_OR_RETURN(const std::string after, Untouchable(target));
    if (after != before) return absl::InternalError("changed an input or its packed weights");
    ABSL_RETURN_IF_ERROR(workspace_->Read().status());
    return tensors_[target]->Read();
  }

 private:
  std::vector<void*> Pointers(bool packed) const {
    std::vector<void*> pointers(tensors_.size());
    for (size_t i = 0; i < problem_.input_count; ++i) {
      if (candidate_.Packs(i) == packed) pointers[i] = tensors_[i]->data();
    }
    return pointers;
  }
  absl::StatusOr<std::string> Untouchable(size_t target) const {
    ABSL_ASSIGN_OR_RETURN(std::string content, packed_->Read());
    for (size_t i = 0; i < problem_.input_count; ++i) {
      if (i == target) continue;
      ABSL_ASSIGN_OR_RETURN(const std::string input, tensors_[i]->Read());
      content += input;
    }
    return content;
  }

  Device& device_;
  const TestCase& test_;
  const Problem& problem_;
  const Candidate& candidate_;
  std::vector<std::unique_ptr<GuardedBuffer>> tensors_;
  std::unique_ptr<GuardedBuffer> packed_, workspace_;
  std::optional<Kernel> kernel_;
};

absl::StatusOr<std::string> Check(Device& device, const TestCase& test, const Array& expected,
                                  const Candidate& candidate) {
  const Problem& problem = test.problem();
  for (size_t i = 0; i < problem.input_count; ++i) {
    if (candidate.Packs(i) && !problem.tensors[i].constant)
      return "packs an input that is not constant";
  }
  const absl::StatusOr<Kernel> kernel = device.CreateKernel(problem, candidate);
  if (absl::IsUnimplemented(kernel.status()) && candidate.estimated_seconds == 0) return "";
  ABSL_RETURN_IF_ERROR(kernel.status());
  const bool recordable = device.side() != Side::kHost && candidate.Is(QUERN_ALGORITHM_CAPTURABLE);
  std::string first;
  for (bool second : {false, true}) {
    Run run(device, test, candidate);
    ABSL_RETURN_IF_ERROR(run.Prepare(*kernel, second ? Guard::kStart : Guard::kEnd));
    ABSL_ASSIGN_OR_RETURN(const std::string output,
                          run.Into(problem.input_count, /*replayed=*/second && recordable));
    if (output != first) {
      if (second && candidate.Is(QUERN_ALGORITHM_REPRODUCIBLE)) {
        return "gave other bits in a second run";
      }
      if (std::string fault = Compare(output, test, expected, candidate); !fault.empty())
        return fault;
      first = output;
    }
    // The two runs try the first and the last input that the output may overwrite.
    std::vector<size_t> targets;
    for (size_t i = 0; i < problem.input_count; ++i) {
      const Problem::Operand& input = problem.tensors[i];
      if ((candidate.overwritable_inputs >> i & 1) != 0 &&
          input.layout == problem.output().layout &&
          input.alignment == problem.output().alignment &&
          ElementBytes(input.data_type) == ElementBytes(problem.output().data_type)) {
        targets.push_back(i);
      }
    }
    if (targets.empty()) continue;
    ABSL_ASSIGN_OR_RETURN(const std::string in_place,
                          run.Into(second ? targets.front() : targets.back()));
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
