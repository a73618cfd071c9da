#include "graph/memory/memory_plan.h"

namespace quern {
namespace {

using Life = MemoryPlan::Life;

constexpr Side kSides[] = {Side::kHost, Side::kAccelerator};

std::vector<Life> FindLives(const Schedule& schedule) {
  std::vector<Life> lives(schedule.buffers.size());
  for (int64_t step = 0; step < std::ssize(schedule.steps); ++step) {
    for (size_t buffer : schedule.steps[step].buffers) {
      if (lives[buffer].first_step < 0) lives[buffer].first_step = step;
      lives[buffer].last_step = step;
    }
  }
  return lives;
}

bool InArena(const Schedule& schedule, size_t buffer) {
  return schedule.buffers[buffer].kind == Schedule::Buffer::Kind::kArena;
}

// Whether the step's first output can take over the memory of a buffer that the step reads last.
bool MayOverwrite(const Schedule& schedule, const Shapes& shapes, const Schedule::Step& step,
                  size_t buffer, uint64_t overwritable_inputs) {
  const Schedule::Form& form = schedule.FormOf(step);
  const Schedule::Buffer &victim = schedule.buffers[buffer],
                         &output = schedule.buffers[step.buffers[form.input_count]];
  const Layout& result = shapes[form.tensors[form.input_count].layout];
  const int64_t bytes = output.Bytes(shapes);
  if (victim.element_bytes != output.element_bytes || victim.Bytes(shapes) != bytes ||
      ElementCount(result.shape()) * output.element_bytes != bytes) {
    return false;
  }
  // Every read of that buffer must be of the element about to be written.
  for (size_t i = 0; i < form.input_count; ++i) {
    if (step.buffers[i] != buffer) continue;
    if ((overwritable_inputs >> i & 1) == 0 || shapes[form.tensors[i].layout] != result)
      return false;
  }
  return true;
}

}  // namespace

MemoryPlan::Order::Order(const Schedule& schedule, const Shapes& shapes,
                         std::span<const FormMemory> needs, bool reuse)
    : lives(FindLives(schedule)),
      buffer_blocks(schedule.buffers.size()),
      workspace_blocks(schedule.steps.size()) {
  const auto add_block = [&](Side side, int64_t first_step, int64_t last_step) {
    blocks[side].push_back({0, first_step, reuse ? last_step : std::ssize(schedule.steps)});
    return BlockId{side, blocks[side].size() - 1};
  };
  for (int64_t index = 0; index < std::ssize(schedule.steps); ++index) {
    const Schedule::Step& step = schedule.steps[index];
    const Schedule::Form& form = schedule.FormOf(step);
    const auto [workspace_bytes, overwritable_inputs] = needs[step.form];
    if (workspace_bytes > 0) workspace_blocks[index] = add_block(form.side, index, index);
    for (size_t output : schedule.OutputsOf(step)) {
      if (!InArena(schedule, output) || buffer_blocks[output]) continue;
      const auto inputs = std::span(step.buffers).first(form.input_count);
      const auto victim = std::ranges::find_if(inputs, [&](size_t buffer) {
        return reuse && output == step.buffers[form.input_count] && buffer_blocks[buffer] &&
               lives[buffer].last_step == index &&
               MayOverwrite(schedule, shapes, step, buffer, overwritable_inputs);
      });
      if (victim == inputs.end()) {
        buffer_blocks[output] =
            add_block(schedule.buffers[output].side, index, lives[output].last_step);
        continue;
      }
      lives[output].overwrites = *victim;
      const BlockId taken = *(buffer_blocks[output] = buffer_blocks[*victim]);
      blocks[taken.side][taken.index].last_step = lives[output].last_step;
    }
  }
}

PerSide<std::vector<Block>> MemoryPlan::Order::SizedBlocks(
    const Schedule& schedule, const Shapes& shapes, std::span<const FormMemory> needs) const {
  PerSide<std::vector<Block>> sized = blocks;
  for (size_t i = 0; i < buffer_blocks.size(); ++i) {
    if (const std::optional<BlockId>& id = buffer_blocks[i]; id && !lives[i].overwrites)
      sized[id->side][id->index].bytes = schedule.buffers[i].Bytes(shapes);
  }
  for (size_t i = 0; i < workspace_blocks.size(); ++i) {
    if (const std::optional<BlockId>& id = workspace_blocks[i])
      sized[id->side][id->index].bytes = needs[schedule.steps[i].form].workspace_bytes;
  }
  return sized;
}

MemoryPlan MemoryPlan::Create(const Schedule& schedule, const Shapes& shapes,
                              std::span<const FormMemory> needs, bool reuse) {
  const auto order = std::make_shared<Order>(schedule, shapes, needs, reuse);
  const PerSide<std::vector<Block>> blocks = order->SizedBlocks(schedule, shapes, needs);
  MemoryPlan plan;
  for (Side side : kSides) {
    plan.layouts_[side] = PlanArena(blocks[side]);
    order->stackings[side] = Stacking(blocks[side], plan.layouts_[side]);
  }
  plan.order_ = order;
  return plan;
}

PerSide<int64_t> MemoryPlan::LowerBounds(const Schedule& schedule, const Shapes& shapes,
                                         std::span<const FormMemory> needs, bool reuse) {
  const auto blocks = Order(schedule, shapes, needs, reuse).SizedBlocks(schedule, shapes, needs);
  return {ArenaLowerBound(blocks.host), ArenaLowerBound(blocks.accelerator)};
}

std::optional<MemoryPlan> MemoryPlan::Restack(const Schedule& schedule, const Shapes& shapes,
                                              std::span<const FormMemory> needs) const {
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const Schedule::Step& step = schedule.steps[i];
    const auto [workspace_bytes, overwritable_inputs] = needs[step.form];
    if (workspace_bytes > 0 && !order_->workspace_blocks[i]) return std::nullopt;
    const Life& life = LifeOf(schedule.OutputsOf(step)[0]);
    if (life.overwrites && std::cmp_equal(life.first_step, i) &&
        !MayOverwrite(schedule, shapes, step, *life.overwrites, overwritable_inputs)) {
      return std::nullopt;
    }
  }
  const PerSide<std::vector<Block>> blocks = order_->SizedBlocks(schedule, shapes, needs);
  MemoryPlan plan;
  plan.order_ = order_;
  for (Side side : kSides) {
    const ArenaLayout& layout = plan.layouts_[side] = order_->stackings[side].Restack(blocks[side]);
    // A new search is worth its time only if it might save more than this.
    constexpr int64_t kHarmlessWasteBytes = 1 << 20;
    if (layout.bytes - layout.lower_bound_bytes > std::max(kHarmlessWasteBytes, layout.bytes / 4))
      return std::nullopt;
  }
  return plan;
}

}  // namespace quern
