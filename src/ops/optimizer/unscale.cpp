// The pass of GradScaler over the gradients.

#include "rushlight/ops/op.h"
#include "rushlight/ops/optimizer/update.h"
#include "rushlight/ops/pointwise/formulas.h"

namespace rushlight::ops {
namespace {

enum ScalarIndex : uint8_t { kFound, kFactor };

void unscale_block(UpdateBlock& block) {
  Tile& gradient = block.values[0];
  const Tile overflows = ir::sum(ir::where(formulas::is_finite(gradient), 0, 1));
  ir::when(overflows > 0,
           [&] { ir::atomic(ir::AtomicKind::Exchange, block.scalars[kFound].base, 1); });
  gradient = gradient * ir::load(block.scalars[kFactor].base).to(gradient.dtype());
}

constexpr UpdateRule kUnscale{"unscale", unscale_block};

/// Multiplies by `inv_scale`, and sets `found_inf` to 1 if any element was infinite or NaN.
Tensors unscale(TensorList grads, const Tensor& found_inf, const Tensor& inv_scale) {
  check_update_lists("unscale", {grads});
  for (const Tensor& scalar : {found_inf, inv_scale}) {
    if (scalar.numel() != 1 || scalar.dtype() != DType::Float32) {
      fail("unscale: found_inf and inv_scale must hold one float32, but got shape {} of {}",
           scalar.sizes(), scalar.dtype());
    }
  }
  for (const Tensor& grad : grads) common_device("unscale", {grad, found_inf, inv_scale});
  found_inf.begin_write("unscale");
  for (const Tensor& grad : grads) {
    run_update(kUnscale, {.tensors = {grad}, .written = 1, .scalars = {found_inf, inv_scale}});
  }
  return {};
}

const Op<Tensors(TensorList, const Tensor&, const Tensor&)> kUnscaleAll{
    "_amp_foreach_non_finite_check_and_unscale_(Tensor[] self, Tensor found_inf, Tensor inv_scale) "
    "-> Tensor[]",
    {.kernel = unscale, .constant = true, .forms = kFunction}};

}  // namespace
}  // namespace rushlight::ops
