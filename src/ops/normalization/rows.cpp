#include "rushlight/ops/normalization/rows.h"

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// How many elements make it worth waking another CPU thread.
constexpr int64_t kGrain = 16384;
/// The longest row that a GPU keeps in registers, or a CPU in its nearest cache.
constexpr int32_t kLongestResident = 8192;

RowTiling choose_tiling(int64_t rows, int64_t length, bool across, bool simt) {
  if (across)
    return simt ? RowTiling{64, 16, true, false, true} : RowTiling{256, 1, true, false, false};
  if (!simt) {
    // Each step of a short row waits for the one before, so several rows take each step together.
    if (length <= 128 && (rows * length >= kGrain || must_be_deterministic)) {
      return {16, length <= 16 ? 16 : length <= 64 ? 64 : 128, false, true, false};
    }
    // Past the end of a row a CPU computes nothing, but it still fills the tiles that it keeps.
    if (length <= 1024) return {1, length <= 16 ? 16 : 1024, false, true, false};
    return {1, kLongestResident, false, length <= kLongestResident, false};
  }
  if (length <= 32) return {16, 32, false, true, true};
  if (length <= 256) return {4, 256, false, true, true};
  if (length > kLongestResident) return {1, 4096, false, false, true, 16};
  const auto columns = static_cast<int32_t>(std::max<int64_t>(next_power_of_2(length), 1024));
  return {1, columns, false, true, true, static_cast<int8_t>(columns <= 2048 ? 4 : 8)};
}

}  // namespace

void check_real(std::string_view op, DType dtype) {
  if (!is_float(dtype) || size_of(dtype) == 1) {
    fail<NotImplementedError>("{} is not implemented for {}", op, dtype);
  }
}

RowSpace::RowSpace(IntList sizes, int64_t first, int64_t last, Device device)
    : outer_(product(sizes.first(first))),
      length_(product(sizes.slice(first, last - first))),
      inner_(product(sizes.drop_front(last))),
      tiling_(choose_tiling(outer_, length_, inner_ != 1, chip(device).simt)),
      tiles_(tiling_.across ? outer_ * rushlight::ceil_div(inner_, tiling_.rows)
                            : rushlight::ceil_div(outer_, tiling_.rows)) {
  if (tiling_.simt) return;
  const int64_t tile_elements = std::max<int64_t>(
      length_ * std::min<int64_t>(tiling_.across ? inner_ : outer_, tiling_.rows), 1);
  per_program_ =
      std::max(rushlight::ceil_div(kGrain, tile_elements), tiles_ / (8 * parallelism(device)));
}

RowSpace::RowSpace(const Tensor& tensor, int64_t dim)
    : RowSpace(tensor.sizes(), wrap_dim(dim, tensor.dim()),
               std::min(wrap_dim(dim, tensor.dim()) + 1, tensor.dim()), tensor.device()) {}

Strided RowSpace::whole(const Tensor& tensor) {
  return tiling_.across ? flattened(tensor, {outer_, length_, inner_})
                        : flattened(tensor, {outer_, length_});
}

Strided RowSpace::per_row(const Tensor& tensor) {
  Strided array =
      tiling_.across ? flattened(tensor, {outer_, inner_}) : flattened(tensor, {outer_});
  // Its alignment depends on the number of rows.
  if (must_be_deterministic && tiling_.simt) array.specialised = false;
  return array;
}

Strided RowSpace::flattened(const Tensor& tensor, IntList sizes) {
  if (!tensor.defined()) return tensor;
  if (tensor.is_contiguous())
    return uniform_rows(tensor, sizes, contiguous_strides(sizes), copies_);
  const std::optional<Shape> strides = strides_of_view(tensor, sizes);
  if (strides && strides->back() <= 1) return uniform_rows(tensor, sizes, *strides, copies_);
  copies_.push_back(contiguous(tensor));
  return flattened(Tensor(copies_.back()), sizes);
}

void Rows::each(const Array& model, const Tile& per_program, RowTiling tiling, DType real,
                FunctionRef<void(Rows&)> body) {
  kernel_options().warps = tiling.warps;
  if (tiling.simt) {
    Rows rows(model, ir::program_id(0).to(ir::i64), tiling, real);
    body(rows);
    return;
  }
  const Tile tiles = tiling.across ? model.size(0) * ir::ceil_div(model.size(2), tiling.rows)
                                   : ir::ceil_div(model.size(0), tiling.rows);
  for (const Tile tile : own_steps(per_program, tiles)) {
    Rows rows(model, tile, tiling, real);
    body(rows);
  }
}

Rows::Rows(const Array& model, const Tile& tile, RowTiling tiling, DType real)
    : tiling_(tiling), real_(real), sizes_(model.sizes), length_(model.size(1)) {
  if (tiling.across) {
    const Tile per_outer = ir::ceil_div(model.size(2), tiling.rows);
    outer_ = tile / per_outer;
    first_ = tile % per_outer * tiling.rows;
  } else {
    first_ = tile * tiling.rows;
  }
}

Shape Rows::shape() const {
  if (tiling_.across) return {tiling_.columns, tiling_.rows};
  return is_single() ? Shape{tiling_.columns} : Shape{tiling_.rows, tiling_.columns};
}

SmallVector<ir::Operand, 2> Rows::offsets(const Tile& at) const {
  if (tiling_.across) return {at, first_};
  if (is_single()) return {at};
  return {first_, at};
}

Array Rows::own_part(const Array& whole) const {
  Array array = whole;
  array.sizes = sizes_;  // One set of bounds lets loads and the store share a loop.
  if (tiling_.across) return array[outer_];
  return is_single() ? array[first_] : array;
}

Tile Rows::lanes() const {
  const Tile lanes = ir::arange(tiling_.columns);
  return tiling_.across ? lanes.unsqueeze(1) : lanes;
}

Tile Rows::clipped(const Tile& at, const Tile& block) const {
  return ir::where(lanes() < ir::minimum(length_ - at, tiling_.columns).to(ir::i32), block, 0);
}

Tile Rows::load(const Array& whole, const Tile& at, const ir::Operand& other) {
  for (const auto& [base, block] : loaded_) {
    if (base == whole.base.value()) return block;
  }
  const Tile block = widened(own_part(whole).load(offsets(at), shape(), other));
  if (tiling_.resident) loaded_.emplace_back(whole.base.value(), block);
  return block;
}

Tile Rows::load_per_column(const Array& array, const Tile& at) const {
  const Tile block =
      widened(Array{array.base, {length_}, array.strides}.load({at}, {tiling_.columns}));
  return tiling_.across ? block.unsqueeze(1) : block;
}

Tile Rows::load_per_row(const Array& array, const ir::Operand& other) const {
  if (is_single()) return widened(ir::load(array.pointers({first_})));
  const Array own = tiling_.across ? array[outer_] : array;
  return widened(own.load({first_}, {tiling_.rows}, other)).unsqueeze(column_axis());
}

Tile Rows::pick(const Array& whole, const Tile& column, const Tile& mask) const {
  if (is_single()) return widened(ir::load(whole.pointers({first_, column}), mask));
  const Tile row = first_ + ir::arange(tiling_.rows).unsqueeze(column_axis());
  if (!tiling_.across) {
    return widened(ir::load(whole.pointers({row, column}), mask & (row < sizes_[0])));
  }
  return widened(ir::load(whole.pointers({outer_, column, row}), mask & (row < sizes_[2])));
}

void Rows::store_per_row(const Array& array, const Tile& values) const {
  if (!array.base.defined()) return;
  if (is_single()) {
    ir::store(array.pointers({first_}), values);
  } else {
    (tiling_.across ? array[outer_] : array).store({first_}, values.reshape({tiling_.rows}));
  }
}

Tile Rows::reduce(ir::Opcode opcode, double identity, Formula formula) const {
  const auto along_rows = [&](const Tile& block) {
    const Tile total = ir::reduce(block, column_axis(), opcode);
    return is_single() ? total : total.unsqueeze(column_axis());
  };
  if (tiling_.resident) return along_rows(formula(ir::full({}, 0, ir::i64)));
  // Threads talk to each other only once, whereas a CPU would rather not carry a wide block.
  const bool by_block = !tiling_.simt && is_single();
  ir::Var total = ir::full(by_block ? Shape() : shape(), identity, real_);
  for (const Tile at : ir::steps(length_, tiling_.columns)) {
    const Tile block = formula(at);
    total = ir::elementwise(opcode, {total, by_block ? along_rows(block) : block});
  }
  return by_block ? Tile(total) : along_rows(total);
}

void Rows::store(const Array& whole, Formula formula) const {
  const auto store_block = [&](const Tile& at) {
    own_part(whole).store(offsets(at), formula(at).broadcast(shape()));
  };
  if (tiling_.resident) {
    store_block(ir::full({}, 0, ir::i64));
    return;
  }
  for (const Tile at : ir::steps(length_, tiling_.columns)) store_block(at);
}

}  // namespace rushlight::ops
