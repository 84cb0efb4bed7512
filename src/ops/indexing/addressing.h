#pragma once

// The skeleton of every op that reads or writes a tensor at places that other tensors name.

#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/tensor.h"

namespace rushlight::ops {

/// How a value meets the element that it is written to.
enum class Update : uint8_t { Assign, Add, Multiply, Min, Max };

/// Which indices are in range, and what the others raise.
struct Bounds {
  ErrorKind error;
  bool from_end = false;  ///< Whether a negative index counts from the end.
};

/// Names one element of a table for each position in `sizes`. Each dimension of the table either
/// follows a dimension of `sizes`, or is picked by an index.
struct Addressing {
  struct Index {
    Tensor values;
    Shape strides;  ///< Of `values`, along `sizes`.
    int64_t dim;    ///< The dimension of the table that it picks from.
  };

  Shape sizes;
  Shape strides;  ///< Of the table, along `sizes`.
  int64_t offset = 0;
  SmallVector<Index, 2> indices;
  Bounds bounds{IndexError};
};

/// As `gather` has it: `index` has the rank of `table`, and gives the coordinate along `dim`.
Addressing address_elements(const Tensor& table, int64_t dim, const Tensor& index, Bounds bounds);
/// As `index_select` has it: the dimensions `index_sizes`, which hold `index`, replace `dim`.
Addressing address_slices(const Tensor& table, int64_t dim, const Tensor& index,
                          IntList index_sizes, Bounds bounds);

/// The elements named, as a new contiguous tensor.
Tensor read_at(std::string_view op, const Tensor& table, const Addressing& addressing);

/// Writes `values`, which have the table's dtype and broadcast to `addressing.sizes`. On the CPU
/// the writes to one element happen in row-major order, and a bad index changes nothing. There,
/// as in PyTorch, narrow floats are summed in float32 at a lone index that cannot be negative.
void write_at(std::string_view op, const Tensor& table, const Addressing& addressing,
              const Tensor& values, Update update);

/// The functional form of an op that writes in place, where the result is to be contiguous.
template <const auto& kOp, class... Rest>
Tensor on_contiguous_copy(const Tensor& self, Rest... rest) {
  Tensor copy = Tensor::empty(self.sizes(), self.dtype(), self.device());
  handles::copy_(copy, self);
  kOp.in_place(copy, rest...);
  return copy;
}

}  // namespace rushlight::ops
