#pragma once

#include "rushlight/ops/op.h"
#include "rushlight/ops/pointwise/map.h"

namespace rushlight::ops {

/// An elementwise function of tiles: any lambda without captures that takes and returns Tile.
class Formula {
 public:
  Formula() = default;
  template <class Lambda>
    requires std::is_empty_v<Lambda>
  Formula(Lambda) : Formula(Lambda(), &Lambda::operator()) {}

  explicit operator bool() const { return apply_ != nullptr; }
  size_t arity() const { return arity_; }
  Tile operator()(List<Tile> inputs) const { return apply_(inputs); }

 private:
  template <class Lambda, class... Inputs>
  Formula(Lambda, Tile (Lambda::*)(Inputs...) const)
      : apply_([](List<Tile> inputs) {
          return [&]<size_t... I>(std::index_sequence<I...>) {
            return Lambda()(inputs[I]...);
          }(std::index_sequence_for<Inputs...>());
        }),
        arity_(sizeof...(Inputs)) {}

  Tile (*apply_)(List<Tile>) = nullptr;
  size_t arity_ = 0;
};

enum class Promote : uint8_t {
  Common,       ///< The result has the dtype in which the operands meet.
  ToFloat,      ///< The same, but bools and integers become the default float type.
  ToBool,       ///< A comparison: numbers are rounded to the common dtype, and the result is bool.
  ToReal,       ///< As Common, but for complex operands the result has the dtype of their parts.
  ToRealFloat,  ///< As ToFloat, but likewise.
  ToComplex,    ///< Floats become complex numbers of their precision.
};

/// Which common dtypes an op takes.
enum Accepts : uint8_t {
  kBools = 1,
  kIntegers = 2,
  kFloats = 4,
  kNumbers = kIntegers | kFloats,
  kBits = kBools | kIntegers,
  kAnyType = kBools | kNumbers,  ///< Any real type.
  /// Any `backward` formula must then be that of a holomorphic function.
  kComplex = 8,
  kFloatsOrComplex = kFloats | kComplex,
  kNumbersOrComplex = kNumbers | kComplex,
  kAnyOrComplex = kAnyType | kComplex,
};

/// An op that C++ calls with any mix of tensors and numbers.
class OperandOperator : public Operator {
 public:
  using Operator::Operator;

  template <class... Arguments>
  Tensor operator()(const Arguments&... arguments) const {
    return call({Box(arguments)...}).template as<Tensor>();
  }
  template <class... Arguments>
  void in_place(const Tensor& target, const Arguments&... arguments) const {
    call_in_place({Box(target), Box(arguments)...});
  }
};

/// An op that is a formula. Its `Tensor` and `Operand` parameters broadcast and decide the dtype;
/// other numbers are only converted. The formula gets one tile for each parameter, all in the
/// compute type, which is float32 for narrower floats.
class Pointwise final : public OperandOperator, private Mapping {
 public:
  struct Definition {
    Formula forward;
    /// The gradients of the leading parameters, each from (grad, every parameter, result). Only
    /// what one reads is saved. Those left out come from differentiating `forward`.
    SmallVector<Formula, 2> backward;
    Promote promote = Promote::Common;
    Accepts accepts = kAnyType;
    /// Bit i says that parameter i is a bool tensor, which stays bool and does not promote.
    uint32_t masks = 0;
    /// Whether the result is contiguous, rather than laid out like the operands.
    bool row_major = false;
    Forms forms = kAllForms;
    /// Whether a mask may also be uint8, with a warning.
    bool takes_byte_masks = false;
    /// Bit i says that parameter i, if it is a CPU tensor without dimensions, keeps its precision
    /// beside narrow floats, as a number does.
    uint32_t unrounded = 0;
  };

  Pointwise(std::string_view schema, Definition definition);
  /// For a variant that a PointwiseChoice picks.
  Pointwise(Unlisted, std::string_view schema, Definition definition);

  /// The formula, for use inside another kernel.
  Tile apply(List<Tile> inputs) const;

  void derive(Recorder& recorder, const Box* arguments) const override;

 private:
  struct Derivative;
  struct Plan;

  /// The op that computes the gradient of one of `parent`'s parameters.
  Pointwise(std::string_view schema, const Pointwise& parent, size_t parameter);

  Results run(const Box* arguments) const override;
  void run_in_place(const Box* arguments) const override;
  Tile map(List<Tile> inputs, DType common, DType result) const override;
  const Derivative& derivative(size_t parameter, bool complex) const;
  bool is_mask(size_t parameter) const { return (definition_.masks >> parameter & 1) != 0; }

  Definition definition_;
  const Pointwise* parent_ = nullptr;
  size_t parent_parameter_ = 0;
  mutable std::atomic<const Derivative*> derivatives_ = nullptr;
};

/// An op that hands its work to one of several Pointwise variants, in place too.
class PointwiseChoice final : public OperandOperator {
 public:
  struct Choice {
    const Pointwise& variant;
    SmallVector<Box, 4> arguments;
  };

  /// `choose` is also the place to refuse bad arguments.
  PointwiseChoice(std::string_view schema, Choice (*choose)(const Box* arguments),
                  Forms forms = kAllForms)
      : OperandOperator(schema, forms, Differentiation::Composed), choose_(choose) {}

  void derive(Recorder&, const Box*) const override {}

 private:
  Results run(const Box* arguments) const override;
  void run_in_place(const Box* arguments) const override;

  Choice (*choose_)(const Box*);
};

}  // namespace rushlight::ops
