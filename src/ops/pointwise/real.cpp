// What the ops of complex numbers do to real tensors, so that code written for both kinds runs.

#include <numbers>

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {
namespace {

using Unary = Op<Tensor(const Tensor&)>;

Tensor itself(const Tensor& self) {
  if (is_complex(self.dtype())) fail<NotImplementedError>("{} is not supported", self.dtype());
  return self;
}

const Unary kReal{"real(Tensor self) -> Tensor", {.composed = itself, .forms = kFunction}};
const Unary kConj{"conj(Tensor self) -> Tensor", {.composed = itself}};
const Unary kConjPhysical{"conj_physical(Tensor self) -> Tensor", {.composed = itself}};
const Unary kResolveConj{"resolve_conj(Tensor self) -> Tensor", {.composed = itself}};
const Unary kResolveNeg{"resolve_neg(Tensor self) -> Tensor", {.composed = itself}};

const Pointwise kIsReal{"isreal(Tensor self) -> Tensor",
                        {.forward = [](Tile) { return ir::full({}, true, ir::i1); },
                         .promote = Promote::ToBool,
                         .forms = kUsual}};

const Pointwise kAngle{"angle(Tensor self) -> Tensor",
                       {.forward =
                            [](Tile x) {
                              return ir::where(ir::is_nan(x), ir::kNaN,
                                               (x < 0).to(x.dtype()) * std::numbers::pi);
                            },
                        .promote = Promote::ToFloat,
                        .forms = kUsual}};

}  // namespace
}  // namespace rushlight::ops
