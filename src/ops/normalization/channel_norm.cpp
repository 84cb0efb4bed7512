// Norms of [batch, channels, ...] tensors that scale and shift each channel.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/normalization/layer_norm.h"
#include "rushlight/ops/normalization/rows.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/reduction/reduce.h"
#include "rushlight/ops/reduction/statistics.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

const Pointwise kRescale{
    Unlisted(),
    "batch_norm(Tensor input, Operand mean, Operand scale, Operand bias) -> Tensor",
    {.forward = [](Tile x, Tile mean, Tile scale, Tile bias) {
      return (x - mean) * scale + bias;
    }}};

void check_channels(std::string_view op, const Tensor& input, TensorList per_channel) {
  const int64_t channels = input.size(1);
  check_real(op, input.dtype());
  for (const Tensor& tensor : per_channel) {
    if (!tensor.defined()) continue;
    common_device(op, {input, tensor});
    if (tensor.numel() != channels) {
      fail("{}: expected a value for each of the {} channels of {}, but got shape {}", op, channels,
           input.sizes(), tensor.sizes());
    }
    if (tensor.dtype() != input.dtype() && tensor.dtype() != compute_type(input.dtype())) {
      fail("{}: the input is {}, but a parameter is {}", op, input.dtype(), tensor.dtype());
    }
  }
}

/// A value for each channel of `input`, made to broadcast against it.
Tensor along_channels(const Tensor& values, const Tensor& input) {
  if (!values.defined()) return values;
  Shape sizes(input.dim() - 1, 1);
  sizes[0] = input.size(1);
  return reshape(values, sizes);
}

Box or_else(const Tensor& tensor, int fallback) {
  return tensor.defined() ? Box(tensor) : Box(fallback);
}

void update_running(const Tensor& running, const Tensor& observed, double momentum) {
  if (!running.defined()) return;
  copy.in_place(running, to_dtype(running, observed.dtype()) * (1 - momentum) +
                             reshape(observed, running.sizes()) * momentum);
}

Tensor normalize_batch(const Tensor& input, const Tensor& weight, const Tensor& bias,
                       const Tensor& running_mean, const Tensor& running_var, bool training,
                       double momentum, double eps, bool) {
  if (input.dim() == 1 && input.numel() == 0) return clone(input);
  check_channels("batch_norm", input, {weight, bias, running_mean, running_var});
  if (!training && !(running_mean.defined() && running_var.defined())) {
    fail("batch_norm: running_mean and running_var must be given in evaluation mode");
  }
  const DType real = compute_type(input.dtype());
  Tensor centre;
  Tensor variance;
  if (training && input.numel() > 0) {
    Shape dims{0};
    for (int64_t dim = 2; dim < input.dim(); ++dim) dims.push_back(dim);
    const Tensors moments = var_mean(to_dtype(input, real), dims, Scalar(0));
    variance = moments[0];
    centre = along_channels(moments[1], input);
    const GradMode untracked(false);
    const auto count = static_cast<double>(Dims(dims, input.dim()).count(input.sizes()));
    update_running(running_mean, centre, momentum);
    if (running_var.defined())
      update_running(running_var, variance * (count / (count - 1)), momentum);
  } else if (training) {
    return kRescale(input, 0, or_else(along_channels(weight, input), 1),
                    or_else(along_channels(bias, input), 0));
  } else {
    centre = along_channels(running_mean, input);
    variance = to_dtype(running_var, real);
  }
  Tensor scale = along_channels(rsqrt(variance + eps), input);
  if (weight.defined()) scale = scale * along_channels(weight, input);
  const Tensor result = kRescale(input, centre, scale, or_else(along_channels(bias, input), 0));
  return contiguous(to_dtype(result, input.dtype()), format_in_memory(input));
}

Tensor normalize_groups(const Tensor& input, int64_t groups, const Tensor& weight,
                        const Tensor& bias, double eps, bool) {
  if (input.dim() < 2 || groups <= 0 || input.size(1) % groups != 0) {
    fail("group_norm: the input {} does not have channels that fall into {} groups", input.sizes(),
         groups);
  }
  check_channels("group_norm", input, {weight, bias});
  const int64_t length = product(input.sizes().drop_front()) / groups;
  // PyTorch's gradient reads such a copy, so programs may overwrite a strided input afterwards.
  const Tensor packed = contiguous(to_dtype(input, compute_type(input.dtype())));
  const Tensor rows = view(packed, {input.size(0), groups, length});
  Tensor result = view(layer_norm(rows, {length}, Tensor(), Tensor(), eps), input.sizes());
  if (weight.defined() || bias.defined()) {
    result = kRescale(result, 0, or_else(along_channels(weight, input), 1),
                      or_else(along_channels(bias, input), 0));
  }
  return to_dtype(result, input.dtype());
}

}  // namespace

const Op<decltype(normalize_batch)> batch_norm{
    "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
    "running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
    {.composed = normalize_batch, .forms = kFunction}};

const Op<decltype(normalize_groups)> group_norm{
    "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float "
    "eps=1e-05, bool cudnn_enabled=True) -> Tensor",
    {.composed = normalize_groups, .forms = kFunction}};

}  // namespace rushlight::ops
