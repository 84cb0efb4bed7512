// nll_loss and cross_entropy_loss. Given class indices, cross entropy never writes out the log
// probabilities: the forward pass reads the logits, and the backward pass writes their gradient.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/loss/reduction.h"
#include "rushlight/ops/normalization/rows.h"
#include "rushlight/ops/normalization/softmax.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// The class that each row should have, and how much that row counts.
struct Label {
  Label(const Rows& rows, const Array& targets, const Array& weights, const Tile& ignored,
        DType real)
      : index(rows.load_per_row(targets, 0).to(ir::i64)),
        counts((index != ignored) & (index >= 0) & (index < rows.length())),
        weight(weights.base.defined() ? ir::load(weights.pointers({index}), counts).to(real)
                                      : counts.to(real)) {}

  Tile index;
  Tile counts;
  Tile weight;
};

/// With `peaks`, the input holds logits, and what normalises them is kept for the backward pass.
void class_loss_rows(const Array& input, const Array& targets, const Array& weights,
                     const Array& losses, const Array& shares, const Array& peaks,
                     const Array& log_totals, const Tile& ignored, const Tile& per_program,
                     RowTiling tiling) {
  Rows::each(input, per_program, tiling, losses.dtype(), [&](Rows& rows) {
    const Label label(rows, targets, weights, ignored, losses.dtype());
    ir::check(label.counts | (label.index == ignored), IndexError,
              "Target {} is out of bounds for {} classes.", {label.index, rows.length()});
    Tile log_probability = rows.pick(input, label.index, label.counts);
    if (peaks.base.defined()) {
      const auto x = [&](const Tile& at) { return rows.load(input, at, -ir::kInfinity); };
      const Tile peak = rows.max(x);
      const Tile log_total =
          ir::log(rows.sum([&](const Tile& at) { return ir::exp(x(at) - peak); }));
      log_probability = log_probability - peak - log_total;
      rows.store_per_row(peaks, peak);
      rows.store_per_row(log_totals, log_total);
    }
    rows.store_per_row(losses, ir::where(label.counts, -log_probability * label.weight, 0));
    rows.store_per_row(shares, label.weight);
  });
}

void class_loss_backward_rows(const Array& grad, const Array& logits, const Array& targets,
                              const Array& weights, const Array& peaks, const Array& log_totals,
                              const Array& out, const Tile& ignored, const Tile& per_program,
                              RowTiling tiling) {
  const DType real = compute_type(out.dtype());
  Rows::each(out, per_program, tiling, real, [&](Rows& rows) {
    const Label label(rows, targets, weights, ignored, real);
    const Tile factor = ir::where(label.counts, rows.load_per_row(grad) * label.weight, 0);
    const Tile peak = logits.base.defined() ? rows.load_per_row(peaks) : Tile();
    const Tile log_total = logits.base.defined() ? rows.load_per_row(log_totals) : Tile();
    rows.store(out, [&](const Tile& at) {
      const Tile lane = ir::minimum(ir::maximum(label.index - at, -1), tiling.columns).to(ir::i32);
      const Tile own = ir::where(rows.lanes() == lane, -factor, 0);
      if (!logits.base.defined()) return own;
      return ir::fma(ir::exp(rows.load(logits, at) - peak - log_total), factor, own);
    });
  });
}

const Kernel kClassLoss{"class_loss", class_loss_rows};
const Kernel kClassLossBackward{"class_loss_backward", class_loss_backward_rows};

int64_t class_dim(IntList sizes) { return sizes.size() > 1 ? 1 : 0; }

Shape without_classes(IntList sizes) {
  Shape rest = sizes;
  rest.erase_at(class_dim(sizes));
  return rest;
}

void check_classes(std::string_view op, IntList sizes, DType dtype, const Tensor& weight) {
  if (sizes.empty()) fail<ValueError>("{}: expected an input with 1 or more dimensions", op);
  check_real(op, dtype);
  const int64_t classes = sizes[class_dim(sizes)];
  if (weight.defined() && (weight.dim() != 1 || weight.size(0) != classes)) {
    fail("{}: expected a weight for each of {} classes, but got shape {}", op, classes,
         weight.sizes());
  }
}

RowSpace checked_rows(std::string_view op, IntList sizes, DType dtype, const Tensor& target,
                      const Tensor& weight) {
  check_classes(op, sizes, dtype, weight);
  if (weight.defined() && weight.dtype() != dtype) {
    fail("{}: the input is {}, but the weight is {}", op, dtype, weight.dtype());
  }
  if (target.dtype() != DType::Int64 && target.dtype() != DType::UInt8) {
    fail("{}: expected class indices of torch.int64, but got {}", op, target.dtype());
  }
  const Shape expected = without_classes(sizes);
  const bool single = sizes.size() == 1 && target.dim() == 1;
  if (single ? target.numel() != 1 : target.sizes() != expected.list()) {
    const bool batches_differ =
        single || (sizes.size() > 1 && (target.dim() == 0 || target.size(0) != sizes[0]));
    throw_error(batches_differ ? ValueError : RuntimeError,
                format("{}: expected a target of shape {} for the input {}, but got {}", op,
                       expected, sizes, target.sizes()));
  }
  return {sizes, class_dim(sizes), class_dim(sizes) + 1, target.device()};
}

Tensors run_class_loss(const Tensor& input, const Tensor& target, const Tensor& weight,
                       int64_t ignored, bool logits) {
  const std::string_view op = logits ? "cross_entropy" : "nll_loss";
  const Device device = common_device(op, {input, target, weight});
  RowSpace space = checked_rows(op, input.sizes(), input.dtype(), target, weight);
  Tensors results(4);
  for (size_t i = 0; i < (logits ? 4 : 2); ++i) {
    results[i] = Tensor::empty(without_classes(input.sizes()), compute_type(input.dtype()), device);
  }
  kClassLoss.launch(space.grid(), space.whole(input), space.per_row(target),
                    space.per_column(weight), space.per_row(results[0]), space.per_row(results[1]),
                    space.per_row(results[2]), space.per_row(results[3]), ignored,
                    space.per_program(), space.tiling());
  return results;
}

Tensor run_backward(const Tensor& grad, IntList sizes, DType dtype, const Tensor& target,
                    const Tensor& weight, int64_t ignored, const Tensor& logits,
                    const Tensor& peaks, const Tensor& log_totals) {
  constexpr std::string_view kName = "nll_loss_backward";
  RowSpace space = checked_rows(kName, sizes, dtype, target, weight);
  const auto per_row = [&](const Tensor& tensor) {
    return tensor.defined() && tensor.numel() == space.count();
  };
  if (!per_row(grad) ||
      (logits.defined() && (logits.sizes() != sizes || !per_row(peaks) || !per_row(log_totals)))) {
    fail("{}: the gradient or the saved tensors do not match the input {}", kName, sizes);
  }
  Tensor out = Tensor::empty(sizes, dtype, target.device());
  kClassLossBackward.launch(space.grid(), space.per_row(grad), space.whole(logits),
                            space.per_row(target), space.per_column(weight),
                            space.per_row(logits.defined() ? peaks : logits),
                            space.per_row(logits.defined() ? log_totals : logits), space.whole(out),
                            ignored, space.per_program(), space.tiling());
  return out;
}

void derive_class_loss(Recorder& r, const Tensor& input, const Tensor& target, const Tensor& weight,
                       int64_t ignored, bool logits);

/// The weighted loss and the weight of each row, in the compute type, and then what normalises
/// logits.
const Op<Tensors(const Tensor&, const Tensor&, const Tensor&, int64_t, bool)> kLosses{
    "_class_loss(Tensor self, Tensor target, Tensor? weight, int ignore_index, bool logits) -> "
    "(Tensor, Tensor, Tensor, Tensor)",
    {.kernel = run_class_loss, .derivative = derive_class_loss, .forms = kHidden}};

const Op<Tensor(const Tensor&, IntList, DType, const Tensor&, const Tensor&, int64_t, const Tensor&,
                const Tensor&, const Tensor&)>
    kBackward{
        "_class_loss_backward(Tensor grad, int[] size, ScalarType dtype, Tensor target, Tensor? "
        "weight, int ignore_index, Tensor? logits=None, Tensor? peaks=None, Tensor? "
        "log_totals=None) -> Tensor",
        {.kernel = run_backward,
         .derivative =
             [](Recorder& r, const Tensor& grad, IntList, DType, const Tensor& target,
                const Tensor& weight, int64_t ignored, const Tensor& logits, const Tensor&,
                const Tensor&) {
               if (logits.defined()) return;
               r.gradient(grad, [target = r.save(target), weight = r.save(weight),
                                 ignored](const Tensor& outer) {
                 return kLosses(outer, *target, *weight, ignored, false)[0];
               });
             },
         .forms = kHidden}};

void derive_class_loss(Recorder& r, const Tensor& input, const Tensor& target, const Tensor& weight,
                       int64_t ignored, bool logits) {
  if (Recorder::needs(weight)) fail("nll_loss: the class weights must not require grad");
  for (const size_t i : {1, 2, 3}) r.constant_result(i);
  r.gradient(
      input, [sizes = Shape(input.sizes()), dtype = input.dtype(), target = r.save(target),
              weight = r.save(weight), ignored, saved = r.save(logits ? input : Tensor()),
              peaks = r.save(r.result(2)), totals = r.save(r.result(3))](const Tensor& grad) {
        const Tensor x = *saved;
        if (!x.defined() || !is_grad_enabled()) {
          return kBackward(grad, sizes, dtype, *target, *weight, ignored, x, *peaks, *totals);
        }
        const Tensor picked = kBackward(grad, sizes, dtype, *target, *weight, ignored);
        const int64_t dim = class_dim(sizes);
        return picked - softmax(x, dim, compute_type(dtype)) * sum(picked, {dim}, true);
      });
}

/// The mean is over the rows' weights.
Tensor reduce_weighted(const Tensor& losses, const Tensor& shares, int64_t code, DType dtype) {
  const LossReduction reduction = loss_reduction(code);
  if (reduction == LossReduction::None) return to_dtype(losses, dtype);
  return to_dtype(reduction == LossReduction::Sum ? sum(losses) : sum(losses) / sum(shares), dtype);
}

/// Log probabilities in the compute type, each times the weight of its class.
Tensor weighted_log_softmax(const Tensor& input, const Tensor& weight) {
  const int64_t dim = class_dim(input.sizes());
  const Tensor result = log_softmax(input, dim, compute_type(input.dtype()));
  if (!weight.defined()) return result;
  Shape sizes(input.dim() - dim, 1);
  sizes[0] = weight.numel();
  return result * reshape(weight, sizes);
}

Tensor probability_loss(const Tensor& input, const Tensor& target, const Tensor& weight,
                        int64_t reduction, double smoothing) {
  const int64_t dim = class_dim(input.sizes());
  const auto classes = static_cast<double>(input.size(dim));
  Tensor wanted = target;
  if (smoothing > 0) wanted = wanted * (1 - smoothing) + smoothing / classes;
  const Tensor losses = -sum(weighted_log_softmax(input, weight) * wanted, {dim});
  return to_dtype(reduce_loss(losses, reduction), promote_types(input.dtype(), target.dtype()));
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                     int64_t reduction, int64_t ignored, double smoothing) {
  if (smoothing > 1) {
    fail("cross_entropy: label_smoothing must be between 0 and 1, but got {}", smoothing);
  }
  if (input.sizes() == target.sizes()) {
    if (!is_float(target.dtype()) || ignored >= 0) {
      fail(
          "cross_entropy: a target of the input's shape {} holds probabilities, so it must be "
          "floating point and takes no ignore_index; got {} and {}",
          input.sizes(), target.dtype(), ignored);
    }
    check_classes("cross_entropy", input.sizes(), input.dtype(), weight);
    return probability_loss(input, target, weight, reduction, smoothing);
  }
  const Tensors rows = kLosses(input, target, weight, ignored, true);
  Tensor losses = rows[0];
  if (smoothing > 0) {
    const Tensor spread = -mean(weighted_log_softmax(input, weight), {class_dim(input.sizes())});
    const Tensor counts = ne(reshape(to_dtype(target, DType::Int64), losses.sizes()), ignored);
    losses = losses * (1 - smoothing) + where(counts, spread, 0) * smoothing;
  }
  return reduce_weighted(losses, rows[1], reduction, input.dtype());
}

}  // namespace

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, int64_t, int64_t)> nll_loss_nd{
    "nll_loss_nd(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int "
    "ignore_index=-100) -> Tensor",
    {.composed =
         [](const Tensor& input, const Tensor& target, const Tensor& weight, int64_t reduction,
            int64_t ignored) {
           const Tensors rows = kLosses(input, target, weight, ignored, false);
           return reduce_weighted(rows[0], rows[1], reduction, input.dtype());
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, int64_t, int64_t, double)>
    cross_entropy_loss{
        "cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int "
        "ignore_index=-100, float label_smoothing=0.0) -> Tensor",
        {.composed = cross_entropy, .forms = kHidden}};

const Alias kAliases[] = {{"nll_loss", "nll_loss_nd"}};

}  // namespace rushlight::ops
