#include <algorithm>
#include <functional>

#include "rushlight/ops/complex/complex.h"
#include "rushlight/ops/convolution/implicit_gemm.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/normalization/rows.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr std::string_view kName = "convolution";

/// Checks the shapes of a forward convolution, and works out that of its output.
Convolution describe(IntList input, IntList weight, IntList stride, IntList padding,
                     IntList dilation, int64_t groups) {
  if (weight.size() < 3 || input.size() != weight.size()) {
    fail("{}: expected an input and a weight of the same 3 or more dimensions, but got {} and {}",
         kName, input, weight);
  }
  if (groups <= 0 || weight[0] < groups || weight[0] % groups != 0 || input[1] % groups != 0 ||
      input[1] / groups != weight[1]) {
    fail("{}: the weight {} does not suit the {} channels of the input {} in {} groups", kName,
         weight, input[1], input, groups);
  }
  Convolution shapes{
      input,
      weight,
      {input[0], weight[0]},
      Window(kName, std::ssize(weight) - 2, weight.drop_front(2), stride, padding, dilation),
      groups};
  shapes.output.append(shapes.window.places(input));
  return shapes;
}

void check_operands(const Tensor& first, const Tensor& second, const Tensor& bias,
                    int64_t channels) {
  common_device(kName, {first, second, bias});
  for (const Tensor* other : {&second, &bias}) {
    if (other->defined() && other->dtype() != first.dtype()) {
      fail("{}: the input, weight and bias should have the same dtype, but got {} and {}", kName,
           first.dtype(), other->dtype());
    }
  }
  if (!is_integer(first.dtype())) check_real(kName, real_type(first.dtype()));
  if (bias.defined() && bias.sizes() != IntList{channels}) {
    fail("{}: expected a bias for each of {} channels, but got shape {}", kName, channels,
         bias.sizes());
  }
}

/// An output may leave out the window's last places, as that of a transposed convolution with a
/// wide `output_padding` does.
Convolution with_output(Convolution shapes, IntList output) {
  const IntList whole = shapes.output;
  if (output.size() != whole.size() || output.first(2) != whole.first(2) ||
      !std::equal(output.begin(), output.end(), whole.begin(), std::less_equal<>())) {
    fail("{}: the weight {} turns {} into {}, which does not match {}", kName, shapes.weight,
         shapes.input, whole, output);
  }
  shapes.output = output;
  return shapes;
}

/// A convolution ties an input, a weight and an output together. Each op below finds one of them
/// from the other two.
enum Unknown : uint8_t { kInput, kWeight, kOutput };

/// `first` and `second` are the known tensors, in the order of `Unknown`.
Tensor solve(Unknown unknown, const Convolution& shapes, const Tensor& first, const Tensor& second,
             const Tensor& bias = {});

/// The same for complex tensors, as four real problems.
Tensor solve_by_parts(Unknown unknown, const Convolution& shapes, const Tensor& first,
                      const Tensor& second, const Tensor& bias) {
  const auto parts = [](const Tensor& z) {
    return z.defined() ? Tensors{clone(real(z)), clone(imag(z))} : Tensors(2);
  };
  const Tensors a = parts(first);
  const Tensors b = parts(second);
  const Tensors c = parts(bias);
  return complex(solve(unknown, shapes, a[0], b[0], c[0]) - solve(unknown, shapes, a[1], b[1]),
                 solve(unknown, shapes, a[0], b[1], c[1]) + solve(unknown, shapes, a[1], b[0]));
}

/// `size` is the shape of the unknown.
template <Unknown kUnknown>
Convolution shapes_of(const Tensor& first, const Tensor& second, IntList size, IntList stride,
                      IntList padding, IntList dilation, int64_t groups) {
  const IntList weight = kUnknown == kWeight ? size : (kUnknown == kInput ? first : second).sizes();
  const IntList input = kUnknown == kInput ? size : first.sizes();
  return with_output(describe(input, weight, stride, padding, dilation, groups),
                     kUnknown == kOutput ? size : second.sizes());
}

template <Unknown kUnknown>
Tensor run(const Tensor& first, const Tensor& second, const Tensor& bias, IntList size,
           IntList stride, IntList padding, IntList dilation, int64_t groups) {
  const int64_t count = checked_product(size);
  const Convolution shapes =
      shapes_of<kUnknown>(first, second, size, stride, padding, dilation, groups);
  check_operands(first, second, bias, kUnknown == kInput ? shapes.input[1] : shapes.output[1]);
  if (count == 0) return Tensor::empty(size, first.dtype(), first.device());
  if (is_complex(first.dtype())) return solve_by_parts(kUnknown, shapes, first, second, bias);
  if (kUnknown == kOutput) return convolve(shapes, first, second, bias);
  return kUnknown == kInput ? convolve_transposed(shapes, second, first, bias)
                            : correlate(shapes, first, second);
}

/// The gradient of a known tensor is found by solving for it, with the incoming gradient in the
/// place of the unknown.
template <Unknown kUnknown>
void derive(Recorder& r, const Tensor& first, const Tensor& second, const Tensor& bias,
            IntList size, IntList stride, IntList padding, IntList dilation, int64_t groups) {
  const Convolution shapes =
      shapes_of<kUnknown>(first, second, size, stride, padding, dilation, groups);
  r.holomorphic();
  const auto add_rule = [&](const Tensor& known, Unknown role, const Tensor& other,
                            Unknown other_role) {
    if (!Recorder::needs(known)) return;
    r.gradient(known, [shapes, role, other = r.save(other), other_role](const Tensor& grad) {
      return kUnknown < other_role ? solve(role, shapes, grad, *other)
                                   : solve(role, shapes, *other, grad);
    });
  };
  constexpr Unknown kFirst = kUnknown == kInput ? kWeight : kInput;
  constexpr Unknown kSecond = kUnknown == kOutput ? kWeight : kOutput;
  add_rule(first, kFirst, second, kSecond);
  add_rule(second, kSecond, first, kFirst);
  r.gradient(bias, [](const Tensor& grad) { return sum(flatten(grad, 2, -1), {0, 2}); });
}

using Solver = Op<decltype(run<kOutput>)>;

const Solver kSolvers[] = {
    {"_convolution_input(Tensor weight, Tensor output, Tensor? bias, int[] size, int[] stride, "
     "int[] padding, int[] dilation, int groups) -> Tensor",
     {.kernel = run<kInput>, .derivative = derive<kInput>, .forms = kHidden}},
    {"_convolution_weight(Tensor input, Tensor output, Tensor? unused, int[] size, int[] stride, "
     "int[] padding, int[] dilation, int groups) -> Tensor",
     {.kernel = run<kWeight>, .derivative = derive<kWeight>, .forms = kHidden}},
    {"_convolution_output(Tensor input, Tensor weight, Tensor? bias, int[] size, int[] stride, "
     "int[] padding, int[] dilation, int groups) -> Tensor",
     {.kernel = run<kOutput>, .derivative = derive<kOutput>, .forms = kHidden}}};

Tensor solve(Unknown unknown, const Convolution& shapes, const Tensor& first, const Tensor& second,
             const Tensor& bias) {
  const Window& window = shapes.window;
  const IntList sizes[] = {shapes.input, shapes.weight, shapes.output};
  return kSolvers[unknown](first, second, bias, sizes[unknown], window.stride, window.padding,
                           window.dilation, shapes.groups);
}

/// The shape of a transposed convolution's result.
Shape transposed_sizes(IntList source, IntList weight, const Window& window, IntList output_padding,
                       int64_t groups) {
  const Shape extra =
      per_dimension(kName, "output_padding", output_padding, std::ssize(weight) - 2, 0);
  Shape sizes{source[0], weight[1] * per_dimension(kName, "groups", {groups}, 1, 1)[0]};
  for (size_t dim = 0; dim < window.rank(); ++dim) {
    if (extra[dim] >= std::max(window.stride[dim], window.dilation[dim])) {
      fail("{}: output_padding {} must be below the stride {} or the dilation {}", kName, extra,
           window.stride, window.dilation);
    }
    sizes.push_back((source[dim + 2] - 1) * window.stride[dim] - 2 * window.padding[dim] +
                    window.span(dim) + extra[dim]);
    if (sizes.back() <= 0)
      fail("{}: padding {} leaves nothing of the input {}", kName, window.padding, source);
  }
  return sizes;
}

Tensor convolve_batch(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
                      IntList padding, IntList dilation, bool transposed, IntList output_padding,
                      int64_t groups) {
  if (!transposed || weight.dim() < 3 || input.dim() != weight.dim()) {
    return solve(kOutput,
                 describe(input.sizes(), weight.sizes(), stride, padding, dilation, groups), input,
                 weight, bias);
  }
  const Window window(kName, weight.dim() - 2, weight.sizes().drop_front(2), stride, padding,
                      dilation);
  const Shape sizes =
      transposed_sizes(input.sizes(), weight.sizes(), window, output_padding, groups);
  return solve(kInput, describe(sizes, weight.sizes(), stride, padding, dilation, groups), weight,
               input, bias);
}

/// Gives `convolve` a batch, although `input` may be a single image.
Tensor with_batch(int64_t rank, const Tensor& input, FunctionRef<Tensor(const Tensor&)> convolve) {
  if (input.dim() == rank + 1) return select(convolve(unsqueeze(input, 0)), 0, 0);
  if (input.dim() != rank + 2) {
    fail("conv{}d: expected a {}D (unbatched) or {}D (batched) input, but got {}", rank, rank + 1,
         rank + 2, input.sizes());
  }
  return convolve(input);
}

template <int kRank>
Tensor conv(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
            IntList padding, IntList dilation, int64_t groups) {
  return with_batch(kRank, input, [&](const Tensor& batch) {
    return convolve_batch(batch, weight, bias, stride, padding, dilation, false, {}, groups);
  });
}

template <int kRank>
Tensor conv_named_padding(const Tensor& input, const Tensor& weight, const Tensor& bias,
                          IntList stride, std::string_view padding, IntList dilation,
                          int64_t groups) {
  if (padding != "same" && padding != "valid") {
    fail("{}: padding must be numbers, 'same' or 'valid', but got '{}'", kName, padding);
  }
  if (padding == "valid" || weight.dim() != kRank + 2)
    return conv<kRank>(input, weight, bias, stride, {0}, dilation, groups);
  Window window(kName, kRank, weight.sizes().drop_front(2), stride, {0}, dilation);
  if (window.is_strided())
    fail("{}: padding='same' needs a stride of 1, but got {}", kName, stride);
  // A window of even span needs one more element at the end than at the start.
  Shape uneven;
  for (size_t dim = kRank; dim-- > 0;) {
    window.padding[dim] = (window.span(dim) - 1) / 2;
    uneven.append({0, (window.span(dim) - 1) % 2});
  }
  const Tensor padded = uneven == Shape(uneven.size(), 0) ? input : constant_pad_nd(input, uneven);
  return conv<kRank>(padded, weight, bias, stride, window.padding, dilation, groups);
}

template <int kRank>
Tensor conv_transpose(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
                      IntList padding, IntList output_padding, int64_t groups, IntList dilation) {
  return with_batch(kRank, input, [&](const Tensor& batch) {
    return convolve_batch(batch, weight, bias, stride, padding, dilation, true, output_padding,
                          groups);
  });
}

const Op<decltype(convolve_batch)> kConvolution{
    "convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] "
    "dilation, bool transposed, int[] output_padding, int groups) -> Tensor",
    {.composed = convolve_batch, .forms = kFunction}};

const Op<decltype(conv<1>)> kConvs[] = {
    {"conv1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=1, int[1] padding=0, "
     "int[1] dilation=1, int groups=1) -> Tensor",
     {.composed = conv<1>, .forms = kFunction}},
    {"conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, "
     "int[2] dilation=1, int groups=1) -> Tensor",
     {.composed = conv<2>, .forms = kFunction}},
    {"conv3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, int[3] padding=0, "
     "int[3] dilation=1, int groups=1) -> Tensor",
     {.composed = conv<3>, .forms = kFunction}}};

const Op<decltype(conv_named_padding<1>)> kConvsWithNamedPadding[] = {
    {"conv1d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=1, str "
     "padding='valid', int[1] dilation=1, int groups=1) -> Tensor",
     {.composed = conv_named_padding<1>, .forms = kFunction}},
    {"conv2d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, str "
     "padding='valid', int[2] dilation=1, int groups=1) -> Tensor",
     {.composed = conv_named_padding<2>, .forms = kFunction}},
    {"conv3d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, str "
     "padding='valid', int[3] dilation=1, int groups=1) -> Tensor",
     {.composed = conv_named_padding<3>, .forms = kFunction}}};

const Op<decltype(conv_transpose<1>)> kTransposedConvs[] = {
    {"conv_transpose1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=1, int[1] "
     "padding=0, int[1] output_padding=0, int groups=1, int[1] dilation=1) -> Tensor",
     {.composed = conv_transpose<1>, .forms = kFunction}},
    {"conv_transpose2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] "
     "padding=0, int[2] output_padding=0, int groups=1, int[2] dilation=1) -> Tensor",
     {.composed = conv_transpose<2>, .forms = kFunction}},
    {"conv_transpose3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, int[3] "
     "padding=0, int[3] output_padding=0, int groups=1, int[3] dilation=1) -> Tensor",
     {.composed = conv_transpose<3>, .forms = kFunction}}};

}  // namespace

}  // namespace rushlight::ops
