#include "graph/onnx/lowerings/training.h"

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// One tensor that an optimizer updates, with the settings of this step.
struct Trainee {
  Expression rate, step;
  Expression value, gradient;
  std::vector<Expression> states;
};

// The inputs are the rate, the step, and then all the values, all their gradients, and all of each
// kind of state. `update` changes a trainee's value and states, and those are the outputs.
ValueId Optimize(OnnxNode& node, size_t state_count, const std::function<void(Trainee&)>& update) {
  const size_t lists = 2 + state_count, given = node.input_count();
  if (given < 2 + lists || (given - 2) % lists != 0)
    return node.Fail(
        InvalidArgument("expected 2 inputs and ", lists, " for each tensor, got ", given));
  const size_t count = (given - 2) / lists;
  const double decay = node.Float("norm_coefficient", 0);
  std::vector<ValueId> outputs(count * (1 + state_count));
  for (size_t i = 0; i < count; ++i) {
    const auto input = [&](size_t list) { return node.Input(2 + list * count + i); };
    const Expression value = input(0);
    const auto scalar = [&](size_t index) {
      return node.Input(index).AsScalar().To(value.data_type());
    };
    Trainee trainee{scalar(0), scalar(1), value, value * decay + input(1)};
    for (size_t state = 0; state < state_count; ++state) trainee.states.push_back(input(2 + state));
    update(trainee);
    outputs[i] = trainee.value;
    for (size_t state = 0; state < state_count; ++state)
      outputs[(1 + state) * count + i] = trainee.states[state];
  }
  for (ValueId output : std::span(outputs).subspan(1)) node.AddOutput(output);
  return outputs[0];
}

ValueId Momentum(OnnxNode& node) {
  const double alpha = node.Float("alpha", 0), beta = node.Float("beta", 0);
  const bool looks_ahead = node.Choice("mode", "", {"STANDARD", "NESTEROV"}) == "NESTEROV";
  return Optimize(node, 1, [&](Trainee& own) {
    const Expression share = Less(0, own.step).Select(own.step.Scalar(beta), own.step.Scalar(1));
    const Expression speed = own.states[0] = own.states[0] * alpha + own.gradient * share;
    own.value = own.value - (looks_ahead ? speed * alpha + own.gradient : speed) * own.rate;
  });
}

ValueId Adagrad(OnnxNode& node) {
  const double slowing = node.Float("decay_factor", 0), epsilon = node.Float("epsilon", 1e-6F);
  return Optimize(node, 1, [&](Trainee& own) {
    const Expression rate = own.rate / (own.step * slowing + 1);
    own.states[0] = own.gradient * own.gradient + own.states[0];
    own.value = own.value - own.gradient * rate / (own.states[0].Apply("SQRT") + epsilon);
  });
}

ValueId Adam(OnnxNode& node) {
  const double alpha = node.Float("alpha", 0.9F), beta = node.Float("beta", 0.999F),
               epsilon = node.Float("epsilon", 1e-6F),
               kept = 1 - node.Float("norm_coefficient_post", 0);
  return Optimize(node, 2, [&](Trainee& own) {
    const Expression step = own.step.To(DataType::kFloat64);
    const Expression correction =
        (1 - Binary("POW", beta, step)).Apply("SQRT") / (1 - Binary("POW", alpha, step));
    const Expression rate =
        Less(0, step).Select(correction, step.Scalar(1)).To(own.rate.data_type()) * own.rate;
    own.states[0] = own.states[0] * alpha + own.gradient * (1 - alpha);
    own.states[1] = own.states[1] * beta + own.gradient * own.gradient * (1 - beta);
    own.value = (own.value - own.states[0] / (own.states[1].Apply("SQRT") + epsilon) * rate) * kept;
  });
}

}  // namespace

ValueId DropoutInTraining(OnnxNode& node) {
  const Expression x = Widened(node.Input(0));
  const Expression given = node.InputOr(1, 0.5, x.data_type()).AsScalar().To(x.data_type());
  const Expression ratio = node.Input(2).AsScalar().Select(given, x.Scalar(0));
  const Dims seed = node.Ints("seed");
  const Expression draws = x.Shape().Emit(
      "Random", {}, {{"to", x.data_type().ToString()}, {"seed", Floats(seed.begin(), seed.end())}});
  const Expression kept = AtMost(ratio, draws);
  node.AddOutput(kept);
  return (x * kept.To(x.data_type()) * (1 / (1 - ratio))).To(node.Input(0).data_type());
}

ValueId BatchNormalizationInTraining(OnnxNode& node) {
  const Expression given = Widened(node.Input(0));
  const Expression x = given.rank() == 1 ? given.Unsqueeze({1}) : given;
  const double momentum = node.Float("momentum", 0.9F);
  Dims axes = Range(0, x.rank());
  std::erase(axes, 1);
  const Expression mean = x.Reduce("MEAN", axes), centred = x - mean,
                   variance = (centred * centred).Reduce("MEAN", axes);
  const auto per_channel = [&](size_t input) {
    return node.Input(input).To(x.data_type()).Reshape({mean.Shape()});
  };
  for (const auto& [input, current] : {std::pair(3, mean), std::pair(4, variance)}) {
    const Expression running = per_channel(input) * momentum + current * (1 - momentum);
    node.AddOutput(running.Flat().To(node.Input(input).data_type()));
  }
  const Expression factor =
      per_channel(1) / (variance + node.Float("epsilon", 1e-5F)).Apply("SQRT");
  return (centred * factor + per_channel(2)).Reshape({given.Shape()}).To(node.Input(0).data_type());
}

void AddOptimizers(LoweringTable& table) {
  table["ai.onnx.preview.training.Adagrad"] = Adagrad;
  table["ai.onnx.preview.training.Adam"] = Adam;
  table["ai.onnx.preview.training.Momentum"] = Momentum;
}

}  // namespace quern::onnx_import
