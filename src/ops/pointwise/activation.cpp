// The smooth activation functions. Those made of straight pieces are in rectifier.cpp.

#include "rushlight/ops/pointwise/activation.h"

#include <numbers>

#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using Choice = PointwiseChoice::Choice;
using formulas::logistic;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluLinear = sqrt2 * inv_sqrtpi;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

Tile normal_probability(const Tile& x) { return ir::fma(ir::erf(x * (1 / sqrt2)), 0.5, 0.5); }

const Pointwise kGelu{Unlisted(),
                      "gelu(Tensor self) -> Tensor",
                      {.forward = [](Tile x) { return x * normal_probability(x); },
                       .backward = {[](Tile grad, Tile x, Tile) {
                         const Tile density = ir::exp(-0.5 * x * x) * (inv_sqrtpi / sqrt2);
                         return grad * ir::fma(x, density, normal_probability(x));
                       }},
                       .accepts = kFloats}};

/// (1 + tanh(u)) / 2 is logistic(2u), which is cheaper. This is 2u.
Tile gelu_logit(const Tile& x) { return x * ir::fma(x * x, 2 * kGeluCubic, 2 * kGeluLinear); }

const Pointwise kTanhGelu{Unlisted(),
                          "gelu(Tensor self) -> Tensor",
                          {.forward = [](Tile x) { return x / (1 + ir::exp(-gelu_logit(x))); },
                           .backward = {[](Tile grad, Tile x, Tile) {
                             const Tile gate = logistic(gelu_logit(x));
                             const Tile slope = ir::fma(x * x, 6 * kGeluCubic, 2 * kGeluLinear);
                             return grad * ir::fma(x * gate * (1 - gate), slope, gate);
                           }},
                           .accepts = kFloats}};

Choice choose_gelu(const Box* arguments) {
  const std::string_view form = arguments[1].text();
  if (form != "none" && form != "tanh") {
    fail("gelu: approximate must be 'none' or 'tanh', but got '{}'", form);
  }
  return {form == "none" ? kGelu : kTanhGelu, {arguments[0]}};
}

Tile mish_gate(const Tile& x) { return ir::tanh(ir::log1p(ir::exp(x))); }

const Pointwise kGate{
    Unlisted(),
    "glu(Tensor self, Tensor gate) -> Tensor",
    {.forward = [](Tile x, Tile gate) { return x * logistic(gate); }, .accepts = kFloats}};

Tensor gated_halves(const Tensor& self, int64_t dim) {
  if (self.dim() == 0) fail("glu: the input must have at least one dimension");
  const int64_t half = self.size(dim) / 2;
  if (self.size(dim) % 2 != 0) {
    fail("glu: dimension {} must have an even size, but the shape is {}", dim, self.sizes());
  }
  const Tensors halves = split_with_sizes(self, {half, half}, dim);
  return kGate(halves[0], halves[1]);
}

}  // namespace

const Pointwise sigmoid{"sigmoid(Tensor self) -> Tensor",
                        {.forward = [](Tile x) { return 1 / (1 + ir::exp(-x)); },
                         .backward = {[](Tile grad, Tile, Tile y) { return grad * (1 - y) * y; }},
                         .promote = Promote::ToFloat,
                         .accepts = kAnyOrComplex}};

const Pointwise log_sigmoid{
    "log_sigmoid(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return ir::minimum(x, 0) - ir::log1p(ir::exp(-ir::abs(x))); },
     .backward = {[](Tile grad, Tile x, Tile) { return grad * logistic(-x); }},
     .accepts = kFloats,
     .row_major = true,
     .forms = kHidden}};

const Pointwise silu{"silu(Tensor self) -> Tensor",
                     {.forward = [](Tile x) { return x / (1 + ir::exp(-x)); },
                      .backward = {[](Tile grad, Tile x, Tile) {
                        const Tile gate = logistic(x);
                        return grad * gate * ir::fma(x, 1 - gate, 1);
                      }},
                      .accepts = kFloatsOrComplex,
                      .forms = kInPlace}};

const PointwiseChoice gelu{"gelu(Tensor self, *, str approximate='none') -> Tensor", choose_gelu,
                           kHidden};

const Pointwise mish{"mish(Tensor self) -> Tensor",
                     {.forward = [](Tile x) { return x * mish_gate(x); },
                      .backward = {[](Tile grad, Tile x, Tile) {
                        // The gate is 1 long before exp overflows.
                        const Tile gate = mish_gate(ir::minimum(x, 40));
                        return grad * (gate + x * logistic(x) * (1 - gate * gate));
                      }},
                      .accepts = kFloats,
                      .forms = kInPlace}};

const Pointwise softplus{"softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
                         {.forward =
                              [](Tile x, Tile beta, Tile threshold) {
                                return ir::where(x * beta > threshold, x,
                                                 ir::log1p(ir::exp(x * beta)) / beta);
                              },
                          .backward = {[](Tile grad, Tile x, Tile beta, Tile threshold, Tile) {
                            return ir::where(x * beta > threshold, grad, grad * logistic(x * beta));
                          }},
                          .accepts = kFloats,
                          .forms = kHidden}};

const Pointwise elu{
    "elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
    {.forward =
         [](Tile x, Tile alpha, Tile scale, Tile rate) {
           return ir::where(x <= 0, ir::expm1(x * rate) * (alpha * scale), x * scale);
         },
     .backward = {[](Tile grad, Tile x, Tile alpha, Tile scale, Tile rate, Tile) {
       return grad * ir::where(x <= 0, ir::exp(x * rate) * (alpha * scale * rate), scale);
     }},
     .accepts = kFloats,
     .forms = kInPlace}};

const PointwiseChoice selu{"selu(Tensor self) -> Tensor",
                           [](const Box* arguments) -> Choice {
                             return {elu,
                                     {arguments[0], 1.6732632423543772, 1.0507009873554805, 1}};
                           },
                           kFunction | kInPlace};

const PointwiseChoice celu{"celu(Tensor self, Scalar alpha=1.0) -> Tensor",
                           [](const Box* arguments) -> Choice {
                             const double alpha = arguments[1].as<double>();
                             if (alpha == 0) fail("celu: alpha must not be 0");
                             return {elu, {arguments[0], alpha, 1, 1 / alpha}};
                           },
                           kFunction | kInPlace};

const Op<Tensor(const Tensor&, int64_t)> glu{"glu(Tensor self, int dim=-1) -> Tensor",
                                             {.composed = gated_halves, .forms = kHidden}};

}  // namespace rushlight::ops
