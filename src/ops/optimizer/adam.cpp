#include <cmath>

#include "rushlight/base/device_types.h"
#include "rushlight/ops/op.h"
#include "rushlight/ops/optimizer/update.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/tensor/handles.h"

namespace rushlight::ops {
namespace {

enum Option : uint8_t { kMaximize = 1, kCoupledDecay = 2 };
enum Value : uint8_t { kParameter, kMean, kMeanSquare, kPeak, kGradient };
enum Number : uint8_t {
  kMeanShare,
  kBeta2,
  kSquareShare,
  kRootCorrection,
  kEpsilon,
  kStepSize,
  kDecay,     ///< The weight in the gradient if decay is coupled, or else the share that is kept.
  kLogBeta1,  ///< These three are only for a step that is counted on the device.
  kLogBeta2,
  kWeightDecay,
};

void descend(UpdateBlock& block) {
  const List<Tile> numbers = block.numbers;
  Tile& parameter = block.values[kParameter];
  Tile& mean = block.values[kMean];
  Tile& mean_square = block.values[kMeanSquare];
  Tile& peak = block.values[kPeak];
  Tile gradient = block.values[kGradient];
  if ((block.options & kMaximize) != 0) gradient = -gradient;
  if ((block.options & kCoupledDecay) != 0) {
    gradient = ir::fma(numbers[kDecay], parameter, gradient);
  } else {
    parameter = parameter * numbers[kDecay];
  }
  mean = ir::fma(numbers[kMeanShare], gradient - mean, mean);
  mean_square = ir::fma(numbers[kSquareShare] * gradient, gradient, numbers[kBeta2] * mean_square);
  if (peak.defined()) peak = ir::maximum(peak, mean_square);
  const Tile spread = ir::sqrt(peak.defined() ? peak : mean_square);
  const Tile denominator = ir::fma(spread, numbers[kRootCorrection], numbers[kEpsilon]);
  parameter = parameter - numbers[kStepSize] * mean / denominator;
}

/// Works out the numbers that depend on the first scalar, the step count, and on the second, if
/// there is one: a factor of the learning rate.
void descend_by_count(UpdateBlock& block) {
  Tiles numbers(block.numbers);
  const auto scalar = [&](size_t i) {
    return ir::load(block.scalars[i].base).to(numbers[0].dtype());
  };
  const Tile count = scalar(0);
  const Tile lr =
      block.scalars[1].base.defined() ? numbers[kStepSize] * scalar(1) : numbers[kStepSize];
  numbers[kStepSize] = lr / -ir::expm1(count * numbers[kLogBeta1]);
  numbers[kRootCorrection] = 1 / ir::sqrt(-ir::expm1(count * numbers[kLogBeta2]));
  if ((block.options & kCoupledDecay) == 0) numbers[kDecay] = 1 - lr * numbers[kWeightDecay];
  block.numbers = numbers;
  descend(block);
}

constexpr UpdateRule kAdam{"adam", descend};
constexpr UpdateRule kAdamByCount{"adam", descend_by_count};

/// Without `peaks` there is no AMSGrad. Each of the `steps` is counted up first. One that is on a
/// GPU is not read by the host, and nor then is `lr_factor`, so a graph can capture the step.
Tensors step(TensorList params, TensorList grads, TensorList means, TensorList mean_squares,
             TensorList peaks, TensorList steps, double lr, double beta1, double beta2, double eps,
             double weight_decay, bool decoupled, bool maximize, const Tensor& lr_factor) {
  check_update_lists("Adam", {params, grads, means, mean_squares, peaks.empty() ? params : peaks});
  if (steps.size() != params.size()) {
    fail("Adam: got {} step counts for {} parameters", steps.size(), params.size());
  }
  // Empty for a count that stays on its GPU.
  std::vector<std::optional<double>> counts;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto is_there = [&](const Tensor& number) {
      return is_accelerator(number.device().type) && number.device() == params[i].device() &&
             number.numel() == 1;
    };
    if (lr_factor.defined() && !(is_there(lr_factor) && is_there(steps[i]))) {
      fail("Adam: a learning rate on {} needs the parameters and their step counts there too",
           lr_factor.device());
    }
    counts.push_back(is_there(steps[i]) ? std::nullopt
                                        : std::optional(steps[i].item().to_double() + 1));
  }

  const bool coupled = !decoupled && weight_decay != 0;
  const uint32_t options = (maximize ? kMaximize : 0) | (coupled ? kCoupledDecay : 0);
  const double decay = coupled ? weight_decay : 1 - lr * weight_decay;
  for (size_t i = 0; i < params.size(); ++i) {
    const Tensor peak = peaks.empty() ? Tensor() : peaks[i];
    if (!counts[i]) {
      add.in_place(steps[i], 1);
      run_update(kAdamByCount, {.tensors = {params[i], means[i], mean_squares[i], peak, grads[i]},
                                .written = kGradient,
                                .numbers = {1 - beta1, beta2, 1 - beta2, 0, eps, lr, decay,
                                            std::log(beta1), std::log(beta2), weight_decay},
                                .scalars = {steps[i], lr_factor},
                                .options = options});
      continue;
    }
    const double step_size = lr / (1 - std::pow(beta1, *counts[i]));
    const double root_correction = 1 / std::sqrt(1 - std::pow(beta2, *counts[i]));
    run_update(kAdam,
               {.tensors = {params[i], means[i], mean_squares[i], peak, grads[i]},
                .written = kGradient,
                .numbers = {1 - beta1, beta2, 1 - beta2, root_correction, eps, step_size, decay},
                .options = options});
    handles::fill_(steps[i], *counts[i]);
  }
  return {};
}

const Op<Tensors(TensorList, TensorList, TensorList, TensorList, TensorList, TensorList, double,
                 double, double, double, double, bool, bool, const Tensor&)>
    kAdamStep{
        "_adam_step(Tensor[] params, Tensor[] grads, Tensor[] means, Tensor[] mean_squares, "
        "Tensor[] peaks, Tensor[] steps, float lr, float beta1, float beta2, float eps, "
        "float weight_decay, bool decoupled, bool maximize, Tensor? lr_factor=None) -> Tensor[]",
        {.kernel = step, .constant = true, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
