#include "plugins/cpu/detection/roi_sampling.h"
#include "plugins/sdk/convolution.h"
#include "plugins/sdk/extremes.h"

namespace quern::cpu {
namespace {

class RoiAlignKernel : public sdk::Kernel {
 public:
  explicit RoiAlignKernel(const Problem& problem)
      : codec_(problem.output()),
        input_(problem.tensors[0]),
        output_(problem.output()),
        sampling_(problem),
        largest_(problem.operations[0].Text("mode") == "MAX") {}

  void Run(const Call& call) const override {
    auto* rois = reinterpret_cast<RoiSampling::Roi*>(call.workspace());
    for (int64_t box = 0; box < output_.batch; ++box) rois[box] = sampling_.Read(call, box);
    call.ParallelFor(output_.batch * output_.channels, [&](int64_t plane, int64_t) {
      const int64_t box = plane / output_.channels, channel = plane % output_.channels;
      const auto& [image, columns, rows] = rois[box];
      const int64_t source = input_.Offset(image, 0, 0, channel);
      for (int64_t y = 0; y < output_.height && !call.IsAbandoned(); ++y) {
        for (int64_t x = 0; x < output_.width; ++x)
          codec_.StoreReal(call.tensor(3), output_.Offset(box, y, x, channel),
                           Pool(call, source, rows, columns, y, x));
      }
    });
  }

 private:
  using Side = RoiSampling::Side;

  double Pool(const Call& call, int64_t source, const Side& rows, const Side& columns, int64_t y,
              int64_t x) const {
    const int64_t count = rows.count * columns.count;
    if (count == 0) return 0;
    double sum = 0, most = -INFINITY;
    for (int64_t sample = 0; sample < count; ++sample) {
      const Side::Neighbours row = rows.At(y, sample / columns.count, input_.height);
      const Side::Neighbours column = columns.At(x, sample % columns.count, input_.width);
      for (int corner = 0; corner < 4; ++corner) {
        // As ONNX defines it, the maximum is over these weighted terms.
        const double weight = row.weights[corner / 2] * column.weights[corner % 2];
        const int64_t pixel = input_.Offset(0, row.pixels[corner / 2], column.pixels[corner % 2]);
        // A pixel with no weight is outside the sample, so it does not count even if it is NaN.
        const double term = weight == 0 ? 0 : weight * codec_.Real(call.tensor(0), source + pixel);
        sum += term;
        most = sdk::Greater(most, term);
      }
    }
    return largest_ ? most : sum / static_cast<double>(count);
  }

  const Codec codec_;
  const sdk::Image input_, output_;
  const RoiSampling sampling_;
  const bool largest_;
};

}  // namespace

void NaiveRoiAlign(const Problem& problem, Candidates& candidates) {
  if (!RoiSampling::Describes(problem)) return;
  AddDenseNaive<RoiAlignKernel>(problem, candidates, /*first_dense=*/1).workspace_bytes =
      problem.output().shape[0] * int64_t{sizeof(RoiSampling::Roi)};
}

}  // namespace quern::cpu
