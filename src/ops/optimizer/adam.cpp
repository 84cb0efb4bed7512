#include <cmath>

#include "rushlight/ops/op.h"
#include "rushlight/ops/optimizer/update.h"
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
  kDecay,  ///< The weight in the gradient if decay is coupled, or else the share that is kept.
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

constexpr UpdateRule kAdam{"adam", descend};

/// Without `peaks` there is no AMSGrad. Each of the `steps` is counted up first.
Tensors step(TensorList params, TensorList grads, TensorList means, TensorList mean_squares,
             TensorList peaks, TensorList steps, double lr, double beta1, double beta2, double eps,
             double weight_decay, bool decoupled, bool maximize) {
  check_update_lists("Adam", {params, grads, means, mean_squares, peaks.empty() ? params : peaks});
  if (steps.size() != params.size()) {
    fail("Adam: got {} step counts for {} parameters", steps.size(), params.size());
  }
  std::vector<double> counts;
  for (const Tensor& count : steps) counts.push_back(count.item().to_double() + 1);

  const bool coupled = !decoupled && weight_decay != 0;
  const uint32_t options = (maximize ? kMaximize : 0) | (coupled ? kCoupledDecay : 0);
  const double decay = coupled ? weight_decay : 1 - lr * weight_decay;
  for (size_t i = 0; i < params.size(); ++i) {
    const double step_size = lr / (1 - std::pow(beta1, counts[i]));
    const double root_correction = 1 / std::sqrt(1 - std::pow(beta2, counts[i]));
    const Tensor peak = peaks.empty() ? Tensor() : peaks[i];
    run_update(kAdam,
               {.tensors = {params[i], means[i], mean_squares[i], peak, grads[i]},
                .written = kGradient,
                .numbers = {1 - beta1, beta2, 1 - beta2, root_correction, eps, step_size, decay},
                .options = options});
    handles::fill_(steps[i], counts[i]);
  }
  return {};
}

const Op<Tensors(TensorList, TensorList, TensorList, TensorList, TensorList, TensorList, double,
                 double, double, double, double, bool, bool)>
    kAdamStep{
        "_adam_step(Tensor[] params, Tensor[] grads, Tensor[] means, Tensor[] mean_squares, "
        "Tensor[] peaks, Tensor[] steps, float lr, float beta1, float beta2, float eps, "
        "float weight_decay, bool decoupled, bool maximize) -> Tensor[]",
        {.kernel = step, .constant = true, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
