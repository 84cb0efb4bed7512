#include "rushlight/ops/pointwise/pointwise.h"

#include <algorithm>

#include "rushlight/base/warning.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/complex.h"
#include "rushlight/ops/pointwise/differentiate.h"
#include "rushlight/tensor/destination.h"
#include "rushlight/tensor/promotion.h"
#include "rushlight/tensor/stride_order.h"

namespace rushlight::ops {
namespace {

bool promotes(const Parameter& parameter) {
  return parameter.type == ParameterType::Tensor || parameter.type == ParameterType::Operand;
}

DType result_of(Promote promote, DType common) {
  if (promote == Promote::ToBool) return DType::Bool;
  return promote == Promote::ToReal || promote == Promote::ToRealFloat ? real_type(common) : common;
}

/// A CPU tensor without dimensions may meet tensors on any device, as a number does.
bool is_host_number(const Tensor& tensor) { return tensor.dim() == 0 && tensor.device().is_cpu(); }

void check_arities(const Pointwise::Definition& definition, size_t arity, std::string_view schema) {
  invariant(definition.forward.arity() == arity, schema);
  for (const Formula& rule : definition.backward) invariant(rule.arity() == arity + 2, schema);
}

/// Which parameters of `function` the value `result` depends on, as bits.
uint32_t parameters_read(const ir::Function& function, ir::Value result) {
  std::vector<bool> live(function.types.size());
  live[result.id] = true;
  for (size_t i = function.body.body.size(); i-- > 0;) {
    const ir::Instruction& instruction = function.body.body[i];
    const auto is_live = [&](ir::Value value) -> bool { return live[value.id]; };
    if (std::none_of(instruction.results.begin(), instruction.results.end(), is_live)) continue;
    for (const ir::Value operand : instruction.operands) live[operand.id] = true;
  }
  uint32_t read = 0;
  for (size_t i = 0; i < function.body.arguments.size(); ++i) {
    if (live[function.body.arguments[i].id]) read |= 1U << i;
  }
  return read;
}

}  // namespace

/// The shape, dtype, device and operands of one call.
struct Pointwise::Plan {
  Plan(const Pointwise& op, const Box* arguments) {
    find_types(op, arguments);
    for (size_t i = 0; i < op.arity(); ++i) {
      const Box& argument = arguments[i];
      if (argument.is_none()) {
        operands.note(MapOperands::kAbsent);
      } else if (argument.is_scalar()) {
        // A number that a mask selects becomes an element as it is, so it must not wrap.
        if (op.definition_.masks != 0 && is_integer(common)) argument.scalar().check_fits(common);
        add_number(op, i, argument.scalar());
      } else if (argument.tensor().device() == device && !is_unrounded(op, i, argument.tensor())) {
        add_tensor(argument.tensor());
      } else if (is_host_number(argument.tensor())) {
        add_number(op, i, argument.tensor().item());
      } else {
        fail_mixed_devices(op.name(), device, argument.tensor().device());
      }
    }
  }

  void find_types(const Pointwise& op, const Box* arguments) {
    SmallVector<Box, 6> promoting;
    for (size_t i = 0; i < op.arity(); ++i) {
      const Box& argument = arguments[i];
      if (argument.is_tensor() && device.is_cpu()) device = argument.tensor().device();
      if (!op.is_mask(i)) {
        if (promotes(op.schema().parameters[i])) promoting.push_back(argument);
      } else if (argument.is_tensor() && argument.tensor().dtype() != DType::Bool) {
        if (argument.tensor().dtype() == DType::UInt8 && op.definition_.takes_byte_masks) {
          if (op.parent_ == nullptr)
            warn("a condition of type uint8 is deprecated; pass a bool tensor");
          continue;
        }
        fail("{}: '{}' must be a bool tensor, but got {}", op.name(),
             op.schema().parameters[i].name, argument.tensor().dtype());
      }
    }
    common = result_type(promoting);
    const Promote promote = op.definition_.promote;
    if (promote == Promote::ToComplex) {
      common = complex_type(common);
    } else if ((promote == Promote::ToFloat || promote == Promote::ToRealFloat) &&
               !is_inexact(common)) {
      common = default_dtype();
    }
    if ((op.definition_.accepts >> static_cast<int>(category(common)) & 1) == 0) {
      fail<NotImplementedError>("{} is not implemented for {}", op.name(), common);
    }
    result = result_of(promote, common);
  }

  bool is_unrounded(const Pointwise& op, size_t parameter, const Tensor& tensor) const {
    return tensor.dtype() != common && (op.definition_.unrounded >> parameter & 1) != 0 &&
           is_narrow_float(common) && is_host_number(tensor);
  }

  void add_number(const Pointwise& op, size_t parameter, Scalar number) {
    // An operand wraps, as an element would. A bound or a factor must not.
    if (is_integer(common) && !op.is_mask(parameter) &&
        !promotes(op.schema().parameters[parameter])) {
      number.check_fits(common);
    }
    const bool rounded = op.definition_.promote == Promote::ToBool;
    const DType dtype = rounded ? common : compute_type(common);
    operands.add(Argument(number, op.is_mask(parameter) ? DType::Bool : dtype));
  }

  void add_tensor(const Tensor& tensor) {
    if (operands.tensors.empty()) {
      sizes = tensor.sizes();
    } else if (sizes.list() != tensor.sizes()) {
      sizes = broadcast_shapes(sizes, tensor.sizes());
    }
    operands.add(tensor);
  }

  /// The result is laid out like the operands, of which the first counts most.
  Tensor new_result() const {
    for (const Tensor* tensor : operands.tensors) {
      if (!tensor->is_contiguous()) return Tensor::empty(sizes, operands_order(), result, device);
      if (tensor->sizes() == sizes.list()) break;
    }
    return Tensor::empty(sizes, result, device);
  }

  Shape operands_order() const {
    SmallVector<Shape, 3> spread;
    for (const Tensor* tensor : operands.tensors) {
      Shape strides(sizes.size() - tensor->dim());
      for (int64_t dim = 0; dim < tensor->dim(); ++dim) {
        const bool is_broadcast = tensor->sizes()[dim] != sizes[strides.size()];
        strides.push_back(is_broadcast ? 0 : tensor->strides()[dim]);
      }
      spread.push_back(std::move(strides));
    }
    SmallVector<IntList, 3> guides;
    for (const Shape& strides : spread) guides.push_back(strides);
    return dense_strides_like_all(sizes, guides);
  }

  Shape sizes;
  Device device = kCPU;
  DType common = DType::Float32;
  DType result = DType::Float32;
  MapOperands operands;
};

struct Pointwise::Derivative {
  Derivative(const Pointwise& parent, size_t parameter, bool complex, const Derivative* next)
      : schema(schema_for(parent)), op(schema, parent, parameter), next(next), complex(complex) {
    ir::Builder builder("probe");
    Tiles inputs;
    for (size_t i = 0; i < op.arity(); ++i) {
      const DType number = complex ? DType::Complex64 : ir::f32;
      inputs.push_back(ir::parameter(op.is_mask(i) ? ir::i1 : number));
    }
    const ir::Value gradient = op.apply(inputs).value();
    is_identity = gradient == inputs[0].value();
    reads = parameters_read(builder.finish(), gradient);
  }

  static std::string schema_for(const Pointwise& parent) {
    std::string text = format("{}_backward(Tensor grad, ", parent.name());
    for (const Parameter& parameter : parent.schema().parameters) {
      text += format("{}? {}, ", promotes(parameter) ? "Operand" : "Scalar", parameter.name);
    }
    return text + "Tensor? result) -> Tensor";
  }

  std::string schema;
  Pointwise op;
  const Derivative* next;
  bool complex;        ///< What is read may differ between real and complex operands.
  uint32_t reads = 0;  ///< Bits for the parameters of `op`.
  bool is_identity = false;
};

Pointwise::Pointwise(std::string_view schema, Definition definition)
    : OperandOperator(schema, definition.forms, Differentiation::Derivative),
      definition_(std::move(definition)) {
  check_arities(definition_, arity(), schema);
}

Pointwise::Pointwise(Unlisted unlisted, std::string_view schema, Definition definition)
    : OperandOperator(unlisted, schema, Differentiation::Derivative),
      definition_(std::move(definition)) {
  check_arities(definition_, arity(), schema);
}

Pointwise::Pointwise(std::string_view schema, const Pointwise& parent, size_t parameter)
    : OperandOperator(Unlisted(), schema, Differentiation::Derivative),
      definition_{.accepts = kAnyOrComplex,
                  .masks = parent.definition_.masks << 1,
                  .takes_byte_masks = parent.definition_.takes_byte_masks,
                  .unrounded = parent.definition_.unrounded << 1},
      parent_(&parent),
      parent_parameter_(parameter) {}

Tile Pointwise::apply(List<Tile> inputs) const {
  if (parent_ == nullptr) return definition_.forward(inputs);
  const auto& rules = parent_->definition_.backward;
  if (parent_parameter_ < rules.size()) {
    Tiles turned = inputs;
    turned[0] = ir::conj(inputs[0]);
    return ir::conj(rules[parent_parameter_](turned));
  }
  const List<Tile> operands = inputs.drop_front().drop_back();
  return differentiate([&] { return parent_->apply(operands); }, operands[parent_parameter_],
                       inputs[0]);
}

Tile Pointwise::map(List<Tile> inputs, DType common, DType result) const {
  name_kernel(name());
  const DType compute = compute_type(common);
  Tiles converted;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType dtype = is_mask(i) ? ir::i1 : compute;
    if (!inputs[i].defined()) {
      converted.push_back(ir::zeros({}, dtype));
    } else if (is_mask(i) || inputs[i].type().is_scalar()) {
      converted.push_back(inputs[i].to(dtype));  // A number keeps the compute type's precision.
    } else {
      converted.push_back(inputs[i].to(common).to(dtype));
    }
  }
  // In place, the output may have a wider type than the result.
  return apply(converted).to(result_of(definition_.promote, common)).to(result);
}

Results Pointwise::run(const Box* arguments) const {
  const Plan plan(*this, arguments);
  Tensor out = Destination::take(name(), plan.sizes, plan.result, plan.device);
  if (!out.defined()) {
    out = definition_.row_major ? Tensor::empty(plan.sizes, plan.result, plan.device)
                                : plan.new_result();
  }
  map_into(out, *this, plan.common, plan.operands);
  return out;
}

void Pointwise::run_in_place(const Box* arguments) const {
  const Plan plan(*this, arguments);
  const Tensor& target = arguments[0].tensor();
  if (target.device() != plan.device) fail_mixed_devices(name(), target.device(), plan.device);
  check_result_fits(name(), plan.sizes, plan.result, target);
  target.begin_write(name());
  map_into(target, *this, plan.common, plan.operands);
}

const Pointwise::Derivative& Pointwise::derivative(size_t parameter, bool complex) const {
  const Derivative* head = derivatives_.load(std::memory_order_acquire);
  for (const Derivative* known = head; known != nullptr; known = known->next) {
    if (known->op.parent_parameter_ == parameter && known->complex == complex) return *known;
  }
  // Never freed: kernels and graph nodes refer to it.
  auto* made = new Derivative(*this, parameter, complex, head);
  while (!derivatives_.compare_exchange_weak(made->next, made)) {
  }
  return *made;
}

void Pointwise::derive(Recorder& recorder, const Box* arguments) const {
  struct Kept {
    Saved tensor;
    std::optional<Scalar> number;
  };
  recorder.handles_complex();
  for (size_t parameter = 0; parameter < arity(); ++parameter) {
    if (!arguments[parameter].is_tensor()) continue;
    const Tensor& input = arguments[parameter].tensor();
    if (!Recorder::needs(input)) continue;
    const Derivative& rule =
        derivative(parameter, is_complex(input.dtype()) || is_complex(recorder.result().dtype()));
    if (rule.is_identity) {
      recorder.gradient(input, [](const Tensor& grad) { return grad; });
      continue;
    }
    SmallVector<Kept, 3> kept(arity() + 1);
    for (size_t i = 0; i <= arity(); ++i) {
      if ((rule.reads >> (i + 1) & 1) == 0) continue;
      const Box operand = i < arity() ? arguments[i] : Box(recorder.result());
      if (operand.is_scalar()) kept[i].number = operand.scalar();
      if (operand.is_tensor()) kept[i].tensor = recorder.save(operand.tensor());
    }
    recorder.gradient(input, [op = &rule.op, kept = std::move(kept)](const Tensor& grad) {
      SmallVector<Tensor, 6> tensors;
      for (const Kept& operand : kept) tensors.push_back(*operand.tensor);
      Boxes operands{grad};
      for (size_t i = 0; i < kept.size(); ++i) {
        operands.push_back(tensors[i].defined() ? Box(tensors[i]) : Box(kept[i].number));
      }
      return op->call(operands).as<Tensor>();
    });
  }
}

Results PointwiseChoice::run(const Box* arguments) const {
  const Choice choice = choose_(arguments);
  return choice.variant.call(choice.arguments);
}

void PointwiseChoice::run_in_place(const Box* arguments) const {
  const Choice choice = choose_(arguments);
  invariant(choice.arguments[0].tensor().is(arguments[0].tensor()), "a variant moved the target");
  choice.variant.call_in_place(choice.arguments);
}

}  // namespace rushlight::ops
