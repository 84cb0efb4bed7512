#include "rushlight/ops/op.h"
#include "rushlight/ops/optimizer/update.h"

namespace rushlight::ops {
namespace {

enum Option : uint8_t { kMaximize = 1, kDecay = 2, kNesterov = 4, kFirst = 8 };
enum Value : uint8_t { kParameter, kVelocity, kGradient };
enum Number : uint8_t { kRate, kMomentum, kGradientShare, kWeightDecay };

void descend(UpdateBlock& block) {
  const auto has = [&](Option option) { return (block.options & option) != 0; };
  const List<Tile> numbers = block.numbers;
  Tile& parameter = block.values[kParameter];
  Tile& velocity = block.values[kVelocity];
  Tile direction = has(kMaximize) ? -block.values[kGradient] : block.values[kGradient];
  if (has(kDecay)) direction = ir::fma(numbers[kWeightDecay], parameter, direction);
  if (velocity.defined()) {
    velocity = has(kFirst)
                   ? direction
                   : ir::fma(numbers[kGradientShare], direction, numbers[kMomentum] * velocity);
    direction = has(kNesterov) ? ir::fma(numbers[kMomentum], velocity, direction) : velocity;
  }
  parameter = ir::fma(-numbers[kRate], direction, parameter);
}

constexpr UpdateRule kSgd{"sgd", descend};

/// Without `buffers` there is no momentum. With `first`, what they hold is ignored.
Tensors step(TensorList params, TensorList grads, TensorList buffers, double lr, double momentum,
             double dampening, double weight_decay, bool nesterov, bool maximize, bool first) {
  check_update_lists("SGD", {params, grads, buffers.empty() ? params : buffers});
  const uint32_t options = (maximize ? kMaximize : 0) | (weight_decay != 0 ? kDecay : 0) |
                           (nesterov ? kNesterov : 0) | (first ? kFirst : 0);
  for (size_t i = 0; i < params.size(); ++i) {
    run_update(kSgd, {.tensors = {params[i], buffers.empty() ? Tensor() : buffers[i], grads[i]},
                      .written = kGradient,
                      .numbers = {lr, momentum, 1 - dampening, weight_decay},
                      .options = options});
  }
  return {};
}

const Op<Tensors(TensorList, TensorList, TensorList, double, double, double, double, bool, bool,
                 bool)>
    kSgdStep{
        "_sgd_step(Tensor[] params, Tensor[] grads, Tensor[] buffers, float lr, float momentum, "
        "float dampening, float weight_decay, bool nesterov, bool maximize, bool first) -> "
        "Tensor[]",
        {.kernel = step, .constant = true, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
