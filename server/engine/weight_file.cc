#include "server/engine/weight_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "server/engine/system/files.h"

namespace quern {
namespace {

constexpr int64_t kMinBytes = 64 << 10;
constexpr int64_t kAlignment = 64;

class Mapping : public Tensor::Storage {
 public:
  Mapping(void* start, size_t bytes) : start_(start), bytes_(bytes) {}
  ~Mapping() override { munmap(start_, bytes_); }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  // All of it, since the system maps the neighbours of what is read too.
  void PageOut() const override { madvise(start_, bytes_, MADV_DONTNEED); }

 private:
  void* const start_;
  const size_t bytes_;
};

// The large constants that only products read, directly or through views.
std::vector<Tensor*> FindWeights(Graph& graph) {
  std::vector<bool> read_in_place(graph.values.size());
  for (ValueId output : graph.outputs) read_in_place[output] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    const bool is_product = node.op->takes_epilogue && !node.op->is_elementwise;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->view != nullptr ? read_in_place[node.output] : !is_product || i != 1)
        read_in_place[node.inputs[i]] = true;
    }
  }
  std::vector<Tensor*> weights;
  for (size_t id = 0; id < graph.values.size(); ++id) {
    Value& value = graph.values[id];
    if (value.constant && !read_in_place[id] && value.type.bytes() >= kMinBytes)
      weights.push_back(&*value.constant);
  }
  return weights;
}

}  // namespace

absl::Status MoveWeightsToDisk(Graph& graph, std::filesystem::path folder) {
  const std::vector<Tensor*> weights = FindWeights(graph);
  if (weights.empty()) return absl::OkStatus();
  // Opening the file reports whatever goes wrong with these.
  std::error_code ignored;
  if (folder.empty()) folder = std::filesystem::temp_directory_path(ignored);
  std::filesystem::create_directories(folder, ignored);
  ABSL_ASSIGN_OR_RETURN(const File file, File::Open(folder, O_TMPFILE | O_RDWR | O_EXCL));

  // By address, since tensors may share their data.
  absl::flat_hash_map<const void*, int64_t> offsets;
  int64_t end = 0;
  for (const Tensor* weight : weights) {
    const int64_t offset = (end + kAlignment - 1) / kAlignment * kAlignment;
    if (!offsets.try_emplace(weight->bytes().data(), offset).second) continue;
    ABSL_RETURN_IF_ERROR(file.Write(offset, weight->bytes()));
    end = offset + std::ssize(weight->bytes());
  }
  void* start = mmap(nullptr, end, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map them");
  const auto mapping = std::make_shared<const Mapping>(start, end);
  for (Tensor* weight : weights)
    *weight = weight->MovedTo(mapping, static_cast<char*>(start) + offsets[weight->bytes().data()]);
  return absl::OkStatus();
}

}  // namespace quern
