// layer_norm, and rms_norm, which is the same without centring or a bias.

#include "rushlight/ops/normalization/layer_norm.h"

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/normalization/rows.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// The mean and reciprocal standard deviation of rows. The backward pass works them out again,
/// which costs little while the row is in the cache, and spares the forward pass two allocations.
class Moments {
 public:
  Moments(Rows& rows, const Array& input, const Tile& eps, bool centred)
      : rows_(rows), input_(input) {
    if (centred) mean = rows.mean([&](const Tile& at) { return rows.load(input, at); });
    const Tile variance = rows.mean([&](const Tile& at) {
      return ir::square(centred ? rows.clipped(at, deviation(at)) : deviation(at));
    });
    rstd = 1 / ir::sqrt(variance + eps);
  }

  Tile normalized(const Tile& at) const { return deviation(at) * rstd; }

  Tile mean;  ///< Undefined without centring.
  Tile rstd;

 private:
  Tile deviation(const Tile& at) const {
    return mean.defined() ? rows_.load(input_, at) - mean : rows_.load(input_, at);
  }

  Rows& rows_;
  const Array& input_;
};

void norm_rows(const Array& input, const Array& weight, const Array& bias, const Array& out,
               const Array& means, const Array& rstds, const Tile& eps, const Tile& per_program,
               RowTiling tiling, bool centred) {
  name_kernel(centred ? "layer_norm" : "rms_norm");
  Rows::each(input, per_program, tiling, eps.dtype(), [&](Rows& rows) {
    const Moments moments(rows, input, eps, centred);
    rows.store(out, [&](const Tile& at) {
      Tile y = moments.normalized(at);
      if (weight.base.defined()) y = y * rows.load_per_column(weight, at);
      return bias.base.defined() ? y + rows.load_per_column(bias, at) : y;
    });
    rows.store_per_row(means, moments.mean);
    rows.store_per_row(rstds, moments.rstd);
  });
}

void norm_backward_rows(const Array& grad, const Array& input, const Array& weight,
                        const Array& out, const Array& means, const Array& rstds, const Tile& eps,
                        const Tile& per_program, RowTiling tiling, bool centred) {
  Rows::each(input, per_program, tiling, eps.dtype(), [&](Rows& rows) {
    const Moments moments(rows, input, eps, centred);
    if (out.base.defined()) {
      const auto g = [&](const Tile& at) {
        const Tile block = rows.load(grad, at);
        return weight.base.defined() ? block * rows.load_per_column(weight, at) : block;
      };
      const Tile slope = rows.mean(
          [&](const Tile& at) { return rows.clipped(at, g(at) * moments.normalized(at)); });
      const Tile level = centred ? rows.mean(g) : ir::zeros({}, eps.dtype());
      rows.store(out, [&](const Tile& at) {
        return (g(at) - level - moments.normalized(at) * slope) * moments.rstd;
      });
    }
    rows.store_per_row(means, moments.mean);
    rows.store_per_row(rstds, moments.rstd);
  });
}

struct ColumnBlock {
  int32_t rows;
  int32_t columns;
};

/// Sums the gradients of the weight and the bias over one chunk of rows. `sums` is [2, chunks,
/// length].
void norm_parameter_sums(const Array& grad, const Array& input, const Array& means,
                         const Array& rstds, const Array& sums, const Tile& chunk,
                         ColumnBlock block) {
  const DType real = sums.dtype();
  const Shape shape{block.rows, block.columns};
  const Tile column = ir::program_id(0).to(ir::i64) * block.columns;
  const Tile first = ir::program_id(1) * chunk;
  ir::Var for_weight = ir::zeros(shape, real);
  ir::Var for_bias = ir::zeros(shape, real);
  for (const Tile row : ir::steps(first, ir::minimum(first + chunk, input.size(0)), block.rows)) {
    const auto per_row = [&](const Array& array) {
      return array.load({row}, {block.rows}).unsqueeze(1);
    };
    const Tile g = grad.load({row, column}, shape).to(real);
    const Tile x = input.load({row, column}, shape).to(real);
    for_weight += g * ((means.base.defined() ? x - per_row(means) : x) * per_row(rstds));
    for_bias += g;
  }
  sums[0][ir::program_id(1)].store({column}, ir::sum(for_weight, 0));
  sums[1][ir::program_id(1)].store({column}, ir::sum(for_bias, 0));
}

const Kernel kNorm{"norm", norm_rows};
const Kernel kNormBackward{"norm_backward", norm_backward_rows};
const Kernel kParameterSums{"norm_parameter_sums", norm_parameter_sums};

/// What both directions of both norms are given.
struct Norm {
  std::string_view name() const { return centred ? "layer_norm" : "rms_norm"; }
  DType real() const { return compute_type(input.dtype()); }
  int64_t first_dim() const { return input.dim() - static_cast<int64_t>(shape.size()); }

  const Tensor& input;
  IntList shape;
  const Tensor& weight;
  const Tensor& bias;
  double eps;
  bool centred;
};

void check_shapes(const Norm& norm) {
  const Tensor& input = norm.input;
  if (norm.shape.empty() || norm.first_dim() < 0 ||
      input.sizes().last(norm.shape.size()) != norm.shape) {
    fail("{}: normalized_shape {} must be one or more trailing sizes of the input {}", norm.name(),
         norm.shape, input.sizes());
  }
  for (const Tensor* parameter : {&norm.weight, &norm.bias}) {
    if (!parameter->defined()) continue;
    if (parameter->sizes() != norm.shape) {
      fail("{}: expected the weight and bias to have normalized_shape {}, but got {}", norm.name(),
           norm.shape, parameter->sizes());
    }
    const DType dtype = parameter->dtype();
    if (norm.centred && dtype != input.dtype() && dtype != norm.real()) {
      fail("{}: the input is {}, but a parameter is {}", norm.name(), input.dtype(), dtype);
    }
  }
}

RowSpace checked_rows(const Norm& norm) {
  check_shapes(norm);
  check_real(norm.name(), norm.input.dtype());
  return {norm.input.sizes(), norm.first_dim(), norm.input.dim(), norm.input.device()};
}

Tensor mean_of_rows(const Norm& norm, const Tensor& tensor) {
  Shape dims;
  for (int64_t dim = norm.first_dim(); dim < norm.input.dim(); ++dim) dims.push_back(dim);
  return mean(tensor, dims, true);
}

/// As in PyTorch, the numbers themselves are squared, and not their magnitudes.
Tensor complex_rms_norm(const Norm& norm) {
  check_shapes(norm);
  const Tensor x = to_dtype(norm.input, norm.real());
  const Tensor y = x * rsqrt(mean_of_rows(norm, x * x) + norm.eps);
  return to_dtype(norm.weight.defined() ? y * norm.weight : y, norm.input.dtype());
}

Tensor normalize(const Norm& norm, const Tensor& means = {}, const Tensor& rstds = {}) {
  RowSpace space = checked_rows(norm);
  Tensor out = Tensor::empty(norm.input.sizes(), norm.input.dtype(), norm.input.device());
  if (out.numel() == 0 && !means.defined()) return out;
  kNorm.launch(space.grid(), space.whole(norm.input), space.per_column(norm.weight),
               space.per_column(norm.bias), space.whole(out), space.per_row(means),
               space.per_row(rstds), Argument(norm.eps, norm.real()), space.per_program(),
               space.tiling(), norm.centred);
  return out;
}

/// The gradients of the weight and the bias, stacked, in the compute type.
Tensor parameter_gradients(const Strided& grad, const Strided& input, const Tensor& means,
                           const Tensor& rstds) {
  constexpr int64_t kShortestChunk = 128;
  constexpr int64_t kMostChunks = 256;
  const int64_t rows = input.sizes[0];
  const int64_t length = input.sizes[1];
  const ColumnBlock block = chip(rstds.device()).simt ? ColumnBlock{16, 128} : ColumnBlock{1, 1024};
  const int64_t chunk = round_up(std::max(kShortestChunk, rows / kMostChunks), block.rows);
  const int64_t chunks = ceil_div(rows, chunk);
  const Tensor sums = Tensor::empty({2, chunks, length}, rstds.dtype(), rstds.device());
  kParameterSums.launch({ceil_div(length, block.columns), chunks}, grad, input, means, rstds, sums,
                        chunk, block);
  return chunks == 1 ? sums : sum(sums, {1});
}

Tensors fused_backward(const Tensor& grad, const Tensor& input, IntList shape, const Tensor& weight,
                       double eps, bool centred, bool for_input, bool for_parameters) {
  const Tensor no_bias;
  const Norm norm{input, shape, weight, no_bias, eps, centred};
  RowSpace space = checked_rows(norm);
  if (grad.sizes() != input.sizes()) {
    fail("{}: the gradient {} does not match the input {}", norm.name(), grad.sizes(),
         input.sizes());
  }
  const auto moment = [&](bool wanted) {
    return wanted ? Tensor::empty({space.count()}, norm.real(), input.device()) : Tensor();
  };
  const Tensor means = moment(for_parameters && centred);
  const Tensor rstds = moment(for_parameters);
  Tensors gradients(3);
  if (for_input) gradients[0] = Tensor::empty(input.sizes(), input.dtype(), input.device());
  if (input.numel() == 0 && !for_parameters) return gradients;
  const Strided grad_rows = space.whole(grad);
  const Strided input_rows = space.whole(input);
  kNormBackward.launch(space.grid(), grad_rows, input_rows, space.per_column(weight),
                       space.whole(gradients[0]), means, rstds, Argument(eps, norm.real()),
                       space.per_program(), space.tiling(), centred);
  if (for_parameters) {
    const Tensor both = parameter_gradients(grad_rows, input_rows, means, rstds);
    for (const int64_t i : {0, 1}) gradients[1 + i] = view(select(both, 0, i), shape);
  }
  return gradients;
}

const Op<Tensors(const Tensor&, const Tensor&, IntList, const Tensor&, double, bool, bool, bool)>
    kBackward{
        "_row_norm_backward(Tensor grad, Tensor input, int[] normalized_shape, Tensor? weight, "
        "float eps, bool centred, bool for_input, bool for_parameters) -> (Tensor, Tensor, Tensor)",
        {.kernel = fused_backward, .forms = kHidden}};

Tensors composed_backward(const Tensor& grad, const Norm& norm) {
  const auto row_mean = [&](const Tensor& tensor) { return mean_of_rows(norm, tensor); };
  const auto centre = [&](const Tensor& tensor) {
    return norm.centred ? tensor - row_mean(tensor) : tensor;
  };

  const Tensor deviation = centre(to_dtype(norm.input, norm.real()));
  const Tensor rstd = rsqrt(row_mean(deviation * deviation) + norm.eps);
  const Tensor normalized = deviation * rstd;
  const Tensor wide = to_dtype(grad, norm.real());
  const Tensor g = norm.weight.defined() ? wide * norm.weight : wide;
  return {(centre(g) - normalized * row_mean(g * normalized)) * rstd, wide * normalized, wide};
}

void derive_norm(Recorder& r, const Norm& norm) {
  r.holomorphic();
  r.gradients({norm.input, norm.weight, norm.bias},
              [input = r.save(norm.input), weight = r.save(norm.weight), shape = Shape(norm.shape),
               eps = norm.eps, centred = norm.centred](const Gradients& incoming) {
                if (is_grad_enabled() || is_complex(incoming[0].dtype())) {
                  return composed_backward(incoming[0], {*input, shape, *weight, {}, eps, centred});
                }
                return kBackward(incoming[0], *input, shape, *weight, eps, centred,
                                 incoming.wants(0), incoming.wants(1) || incoming.wants(2));
              });
}

double rms_epsilon(const Tensor& input, std::optional<double> eps) {
  return eps.value_or(real_type(input.dtype()) == DType::Float64
                          ? std::numeric_limits<double>::epsilon()
                          : std::numeric_limits<float>::epsilon());
}

Tensors normalize_with_moments(const Tensor& input, IntList shape, const Tensor& weight,
                               const Tensor& bias, double eps) {
  Shape sizes = input.sizes();
  for (size_t i = 1; i <= std::min(shape.size(), sizes.size()); ++i) sizes[sizes.size() - i] = 1;
  const DType on_cpu = weight.defined() ? weight.dtype() : input.dtype();
  const DType dtype = input.device().is_cpu() ? on_cpu : compute_type(input.dtype());
  const Tensor means = Tensor::empty(sizes, dtype, input.device());
  const Tensor rstds = Tensor::empty(sizes, dtype, input.device());
  return {normalize({input, shape, weight, bias, eps, true}, means, rstds), means, rstds};
}

}  // namespace

const Op<Tensor(const Tensor&, IntList, const Tensor&, const Tensor&, double, bool)> layer_norm{
    "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
    "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
    {.kernel = [](const Tensor& input, IntList shape, const Tensor& weight, const Tensor& bias,
                  double eps, bool) { return normalize({input, shape, weight, bias, eps, true}); },
     .derivative = [](Recorder& r, const Tensor& input, IntList shape, const Tensor& weight,
                      const Tensor& bias, double eps,
                      bool) { derive_norm(r, {input, shape, weight, bias, eps, true}); },
     .forms = kFunction}};

const Op<Tensors(const Tensor&, IntList, const Tensor&, const Tensor&, double)> native_layer_norm{
    "native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float "
    "eps) -> (Tensor, Tensor, Tensor)",
    {.kernel = normalize_with_moments,
     .derivative =
         [](Recorder& r, const Tensor& input, IntList shape, const Tensor& weight,
            const Tensor& bias, double eps) {
           r.constant_result(1);
           r.constant_result(2);
           derive_norm(r, {input, shape, weight, bias, eps, true});
         },
     .forms = kFunction}};

const Op<Tensor(const Tensor&, IntList, const Tensor&, std::optional<double>)> rms_norm{
    "rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) -> "
    "Tensor",
    {.kernel =
         [](const Tensor& input, IntList shape, const Tensor& weight, std::optional<double> eps) {
           const Tensor no_bias;
           const Norm norm{input, shape, weight, no_bias, rms_epsilon(input, eps), false};
           return is_complex(input.dtype()) ? complex_rms_norm(norm) : normalize(norm);
         },
     .derivative =
         [](Recorder& r, const Tensor& input, IntList shape, const Tensor& weight,
            std::optional<double> eps) {
           derive_norm(r, {input, shape, weight, {}, rms_epsilon(input, eps), false});
         },
     .forms = kFunction}};

}  // namespace rushlight::ops
