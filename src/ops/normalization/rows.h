#pragma once

// The skeleton of kernels that reduce each row of a tensor and then go over it again. A row is the
// elements along some neighbouring dimensions, wherever they lie in memory.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

struct RowTiling {
  int32_t rows;
  int32_t columns;
  /// Whether vectors run across neighbouring rows, because other dimensions follow the row's.
  bool across;
  /// Whether one block holds a whole row, which is then loaded once.
  bool resident;
  bool simt;
  int8_t warps = 4;
};

/// The host's side: how a shape falls into rows, and how they are shared out.
class RowSpace {
 public:
  /// A row spans the dimensions [first, last). Without any, each element is a row.
  RowSpace(IntList sizes, int64_t first, int64_t last, Device device);
  /// A row runs along `dim`, which may count from the end.
  RowSpace(const Tensor& tensor, int64_t dim);

  int64_t length() const { return length_; }
  int64_t count() const { return outer_ * inner_; }
  RowTiling tiling() const { return tiling_; }
  Grid grid() const { return {rushlight::ceil_div(tiles_, per_program_)}; }
  Argument per_program() const { return per_program_; }

  /// A tensor of the whole shape. One whose strides do not suit is copied.
  Strided whole(const Tensor& tensor);
  /// A tensor, perhaps undefined, with one element for each row, or for each place in a row.
  Strided per_row(const Tensor& tensor);
  Strided per_column(const Tensor& tensor) { return flattened(tensor, {length_}); }

 private:
  Strided flattened(const Tensor& tensor, IntList sizes);

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  RowTiling tiling_;
  int64_t tiles_;
  int64_t per_program_ = 1;
  Tensors copies_;
};

/// The kernel's side: a few rows that are worked on together. Floats are loaded in the type `real`,
/// and per-row and per-column values broadcast against blocks. `at` is a block's first column.
class Rows {
 public:
  using Formula = FunctionRef<Tile(const Tile& at)>;

  /// Calls `body` for this program's rows. `model` is any array of the whole shape.
  static void each(const Array& model, const Tile& per_program, RowTiling tiling, DType real,
                   FunctionRef<void(Rows&)> body);

  Tile length() const { return length_; }
  /// The i32 places of a block's columns, counted from its first.
  Tile lanes() const;
  /// `block` inside the rows, and 0 past their end.
  Tile clipped(const Tile& at, const Tile& block) const;

  Tile load(const Array& whole, const Tile& at, const ir::Operand& other = 0);
  Tile load_per_column(const Array& array, const Tile& at) const;
  Tile load_per_row(const Array& array, const ir::Operand& other = 0) const;
  /// The element of each row at `column`, or 0 where `mask` is false.
  Tile pick(const Array& whole, const Tile& column, const Tile& mask) const;
  /// Does nothing for an absent array.
  void store_per_row(const Array& array, const Tile& values) const;

  /// Past the end of a row, `formula` must give a value that changes nothing.
  Tile sum(Formula formula) const { return reduce(ir::Opcode::Add, 0, formula); }
  Tile max(Formula formula) const { return reduce(ir::Opcode::Max, -ir::kInfinity, formula); }
  Tile mean(Formula formula) const { return sum(formula) / length_.to(real_); }
  void store(const Array& whole, Formula formula) const;

 private:
  Rows(const Array& model, const Tile& tile, RowTiling tiling, DType real);

  bool is_single() const { return tiling_.rows == 1; }
  int64_t column_axis() const { return tiling_.across || is_single() ? 0 : 1; }
  Shape shape() const;
  SmallVector<ir::Operand, 2> offsets(const Tile& at) const;
  Array own_part(const Array& whole) const;
  Tile widened(const Tile& tile) const { return is_float(tile.dtype()) ? tile.to(real_) : tile; }
  Tile reduce(ir::Opcode opcode, double identity, Formula formula) const;

  RowTiling tiling_;
  DType real_;
  Tiles sizes_;
  Tile length_;
  Tile outer_;
  Tile first_;
  /// For resident rows: the base of each array that was loaded, and its block.
  std::vector<std::pair<ir::Value, Tile>> loaded_;
};

/// Raises NotImplementedError unless `dtype` is float16, bfloat16, float32 or float64.
void check_real(std::string_view op, DType dtype);

}  // namespace rushlight::ops
