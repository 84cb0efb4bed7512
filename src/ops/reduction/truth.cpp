// Reductions that ask only whether each element is zero.

#include "rushlight/ops/reduction/truth.h"

#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/reduction/reduce.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using OptionalDims = std::optional<IntList>;

constexpr Reducer kAny{.name = "any",
                       .identity = [](DType) { return Tiles{ir::full({}, false, ir::i1)}; },
                       .combine = [](List<Tile> a, List<Tile> b) { return Tiles{a[0] | b[0]}; }};

constexpr Reducer kAll{.name = "all",
                       .identity = [](DType) { return Tiles{ir::full({}, true, ir::i1)}; },
                       .combine = [](List<Tile> a, List<Tile> b) { return Tiles{a[0] & b[0]}; }};

constexpr Reducer kCount{.name = "count_nonzero",
                         .identity = [](DType) { return Tiles{ir::zeros({}, ir::i64)}; },
                         .start = [](Tile x, Tile, Tile) { return Tiles{x.to(ir::i64)}; },
                         .combine = [](List<Tile> a, List<Tile> b) { return Tiles{a[0] + b[0]}; }};

template <const Reducer& Quantifier>
Tensor quantify(const Tensor& self, OptionalDims dim, bool keepdim) {
  if (dim && dim->empty()) return quantify<Quantifier>(unsqueeze(self, 0), IntList({0}), false);
  // uint8 was once the type of masks, and still gives its own.
  const DType result = self.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  const Dims dims(dim.value_or(IntList()), self.dim());
  return reduce(Quantifier, self, {dims, keepdim, DType::Bool, {result}})[0];
}

}  // namespace

const Op<Tensor(const Tensor&, OptionalDims, bool)> any{
    "any(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", {.kernel = quantify<kAny>}};

const Op<Tensor(const Tensor&, OptionalDims, bool)> all{
    "all(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", {.kernel = quantify<kAll>}};

const Op<Tensor(const Tensor&, IntList)> count_nonzero{
    "count_nonzero(Tensor self, int[1]? dim=None) -> Tensor",
    {.kernel = [](const Tensor& self, IntList dim) {
      return reduce(kCount, self, {{dim, self.dim()}, false, DType::Bool, {ir::i64}})[0];
    }}};

const Op<bool(const Tensor&, const Tensor&)> equal{
    "equal(Tensor self, Tensor other) -> bool",
    {.kernel = [](const Tensor& self, const Tensor& other) {
      common_device("equal", {self, other});
      return self.sizes() == other.sizes() && all(eq(self, other)).item().to_bool();
    }}};

const Op<bool(const Tensor&, const Tensor&, double, double, bool)> allclose{
    "allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) "
    "-> bool",
    {.kernel = [](const Tensor& self, const Tensor& other, double rtol, double atol,
                  bool equal_nan) {
      return all(isclose(self, other, rtol, atol, equal_nan)).item().to_bool();
    }}};

}  // namespace rushlight::ops
