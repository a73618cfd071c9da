#include "client/cli/memory_chart.h"

#include <algorithm>
#include <cmath>

namespace quern::cli {
namespace {

class Chart {
 public:
  Chart(int steps, uint64_t arena_bytes)
      : steps_(std::max(steps, 1)), arena_bytes_(std::max<uint64_t>(arena_bytes, 1)) {
    for (int quarter = 0; quarter <= 4; ++quarter) {
      const uint64_t offset = arena_bytes * quarter / 4;
      content_ +=
          Html::Tag("path", {{"d", absl::StrCat("M", X(0), " ", Y(offset), "H", X(steps_))}});
      Label(X(0) - 8, Y(offset) + 4, "end", FormatBytes(offset));
    }
    for (int step = 0; step < steps; step += (steps + 24) / 25)
      Label(X(step + 0.5), kBottom + 18, "middle", absl::StrCat(step));
    Label(X(steps_ / 2.0), kBottom + 36, "middle", "step");
  }

  struct Extent {
    int64_t first_step, last_step;
    uint64_t offset, bytes;
  };
  void Box(const char* kind, const std::string& name, Extent extent) {
    const auto& [first_step, last_step, offset, bytes] = extent;
    if (bytes == 0 || first_step < 0) return;
    const std::string tip = absl::StrCat(name, ": ", FormatBytes(bytes), " at ", offset, ", steps ",
                                         first_step, " to ", last_step);
    content_ += Html::Tag("rect",
                          {{"class", kind},
                           {"x", absl::StrCat(X(first_step))},
                           {"y", absl::StrCat(Y(offset + bytes))},
                           {"width", absl::StrCat(X(last_step + 1) - X(first_step))},
                           {"height", absl::StrCat(Y(offset) - Y(offset + bytes))}},
                          Html::Tag("title", {}, tip));
  }

  Html Svg() const {
    return Html::Tag("svg",
                     {{"viewBox", absl::StrCat("0 0 ", kRight + 1, " ", kBottom + 42)},
                      {"role", "img"},
                      {"aria-label", "The memory plan"}},
                     content_);
  }

 private:
  static constexpr double kLeft = 76, kRight = 1060, kTop = 12, kBottom = 250;

  double X(double step) const { return std::lerp(kLeft, kRight, step / steps_); }
  double Y(uint64_t offset) const {
    return std::lerp(kBottom, kTop, static_cast<double>(offset) / arena_bytes_);
  }
  void Label(double x, double y, const char* anchor, const std::string& text) {
    content_ += Html::Tag(
        "text", {{"x", absl::StrCat(x)}, {"y", absl::StrCat(y)}, {"text-anchor", anchor}}, text);
  }

  const int steps_;
  const uint64_t arena_bytes_;
  Html content_;
};

}  // namespace

Html MemoryChart(const v1::PlanModelResponse& plan) {
  Chart chart(plan.steps_size(), plan.arena_bytes());
  for (const v1::PlannedBuffer& buffer : plan.buffers()) {
    if (buffer.storage() != v1::PlannedBuffer::ARENA || buffer.device() != plan.device()) continue;
    chart.Box(buffer.has_overwrites() ? "in-place" : "activation", buffer.name(),
              {buffer.first_step(), buffer.last_step(), buffer.offset(), buffer.bytes()});
  }
  for (int i = 0; i < plan.steps_size(); ++i) {
    const v1::PlannedStep& step = plan.steps(i);
    if (step.device() != plan.device()) continue;
    chart.Box("workspace", absl::StrCat("workspace of ", step.name()),
              {i, i, step.workspace_offset(), step.workspace_bytes()});
  }
  return chart.Svg();
}

}  // namespace quern::cli
