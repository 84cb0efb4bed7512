#pragma once

// What a file of serving ops includes. An op named "serving_foo" is `rushlight.serving.foo`.
//
// None of them reads a tensor on the host, so a graph can capture any. Indices that come in tensors
// are therefore checked by the kernel, which raises and skips the access.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/ops/op.h"

namespace rushlight::serving {

using ir::i32;
using ir::i64;
using ir::Var;
using ops::Argument;
using ops::Array;
using ops::Kernel;
using ops::kernel_options;
using ops::Strided;
using ops::Tile;
using ops::Tiles;

/// Stands for any size in `Checks::shape`.
inline constexpr int64_t kAnySize = -1;

/// Checks the tensors of one op. Each check passes for an undefined tensor.
class Checks {
 public:
  /// Raises unless all of `tensors` are on one device.
  Checks(std::string_view op, TensorList tensors) : op_(op), device_(common_device(op, tensors)) {}

  Device device() const { return device_; }
  bool simt() const { return ops::chip(device_).simt; }

  void shape(std::string_view name, const Tensor& tensor, IntList sizes) const;
  /// Also that it holds int32 or int64.
  void indices(std::string_view name, const Tensor& tensor, IntList sizes) const;
  /// Also that it holds floats of 16 bits or more.
  void floats(std::string_view name, const Tensor& tensor, IntList sizes) const;
  void dtype(std::string_view name, const Tensor& tensor, DType wanted) const;

  template <class... Args>
  void require(bool holds, std::string_view pattern, const Args&... args) const {
    if (!holds) fail("{}: {}", op_, format(pattern, args...));
  }

 private:
  std::string_view op_;
  Device device_;
};

/// The tensors that an op overwrites. Undefined ones are skipped.
class Writes {
 public:
  Writes(std::string_view op, TensorList outputs) : outputs_(outputs) {
    for (const Tensor& output : outputs_) {
      if (output.defined()) output.begin_write(op);
    }
  }

  /// `input`, or a copy that lives as long as this if a write might change it.
  Tensor apart(const Tensor& input) {
    for (const Tensor& output : outputs_) {
      if (input.defined() && output.defined() && may_overlap(input, output)) {
        copies_.push_back(ops::clone(input));
        return copies_.back();
      }
    }
    return input;
  }

 private:
  Tensors outputs_;
  Tensors copies_;
};

/// For indices and other small arrays, whose strides are not worth a kernel of their own.
inline Strided loose(Strided array) { return std::move(array).unspecialised(); }

/// Inside a kernel: an array that the launch may have left out.
inline bool is_given(const Array& array) { return array.base.defined(); }

/// Inside a kernel: one element of a vector of indices, as i64. It must be in bounds.
inline Tile index_at(const Array& indices, const ir::Operand& place) {
  return ir::load(indices.pointers({place})).to(i64);
}

/// Whether 0 <= index < size. Where that is false and `wanted` is true, the launch raises
/// IndexError with `message`, which has a "{}" for the index and one for the size.
Tile checked_index(const Tile& index, const Tile& size, const ir::Operand& wanted,
                   std::string_view message);

}  // namespace rushlight::serving
