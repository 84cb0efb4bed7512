#include "rushlight/autograd/recorder.h"

#include <algorithm>

#include "rushlight/autograd/engine.h"
#include "rushlight/autograd/history.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/tensor/conjugation.h"
#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/temporary_base.h"
#include "rushlight/tensor/version.h"

namespace rushlight::autograd {
namespace {

/// Programs print the `grad_fn` of their outputs and losses, so those get PyTorch's usual names.
/// Returns an empty name for any other op.
std::string_view familiar_name(const Operator& op) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"batch_norm", "native_batch_norm"},
      {"binary_cross_entropy", "binary_cross_entropy"},
      {"binary_cross_entropy_with_logits", "binary_cross_entropy_with_logits"},
      {"conv2d", "convolution"},
      {"cross_entropy_loss", "nll_loss"},
      {"layer_norm", "native_layer_norm"},
      {"linear", "addmm"},
      {"matmul", "mm"},
      {"mse_loss", "mse_loss"},
      {"nll_loss_nd", "nll_loss"},
      {"stack", "stack"}};
  for (const auto& [ours, familiar] : kNames) {
    if (ours == op.name()) return familiar;
  }
  return {};
}

}  // namespace

/// What the rules of a node make of complex numbers.
enum class ComplexRules : uint8_t { Unknown, Holomorphic, Exact };

class OpNode final : public Node {
 public:
  explicit OpNode(const Operator& op) : op_(op), outermost(&op), saved_before(Saved::count()) {}

  /// "native_layer_norm" gives "NativeLayerNormBackward0".
  std::string name() const override {
    std::string text;
    bool starts_word = true;
    const std::string_view familiar = familiar_name(*outermost);
    for (const char letter : familiar.empty() ? op_.name() : familiar) {
      if (letter != '_') text += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
      starts_word = letter == '_';
    }
    return text + "Backward0";
  }

  Tensors apply(const Gradients& gradients) override {
    if (released_) fail_second_pass(*this);
    const Suppressing exact(bit(Layer::Autocast));
    if (!reads_complex || complex_rules == ComplexRules::Exact) return run_rules(gradients);
    if (complex_rules == ComplexRules::Unknown) {
      fail<NotImplementedError>("the derivative of {} is not implemented for complex numbers",
                                op_.name());
    }
    return run_conjugated(gradients);
  }

  /// Rules for real numbers apply the transposed Jacobian, where its conjugate transpose is needed.
  Tensors run_conjugated(const Gradients& gradients) const {
    Tensors incoming;
    SmallVector<bool, 8> wanted;
    for (size_t i = 0; i < gradients.size(); ++i) {
      incoming.push_back(gradients.arrived(i) ? conjugated(gradients[i]) : Tensor());
    }
    for (size_t i = 0; i < edges.size(); ++i) wanted.push_back(gradients.wants(i));
    Tensors outgoing = run_rules({*this, incoming, wanted});
    for (Tensor& gradient : outgoing) gradient = conjugated(gradient);
    return outgoing;
  }

  Tensors run_rules(const Gradients& gradients) const {
    Tensors outgoing;
    // A copy, since another thread's backward pass may release the rules.
    for (const Ref<Recorder::Rule>& rule : Rules(rules)) {
      const Gradients own = gradients.for_inputs(outgoing.size(), rule->inputs);
      bool wanted = false;
      for (size_t i = 0; i < rule->inputs; ++i) wanted |= own.wants(i);
      Tensors computed = wanted ? rule->run(own) : Tensors(rule->inputs);
      invariant(computed.size() == rule->inputs, "a derivative gave the wrong number of gradients");
      for (Tensor& gradient : computed) outgoing.push_back(std::move(gradient));
    }
    return outgoing;
  }

  void release_saved() override {
    if (!saves_tensors) return;
    released_ = true;
    const Rules dropped = std::move(rules);
  }

 private:
  const Operator& op_;
  bool released_ = false;

 public:
  using Rules = SmallVector<Ref<Recorder::Rule>, 3>;
  Rules rules;
  /// The op that was called, which may be a composed one that ended with this one.
  const Operator* outermost;
  uint64_t saved_before;
  bool saves_tensors = false;
  /// If not, the Jacobian is real, and the rules hold for complex gradients as they are.
  bool reads_complex = false;
  ComplexRules complex_rules = ComplexRules::Unknown;
};

Recorder::Recorder(const Call& call, Tensors& results)
    : call_(call), results_(results), node_(make_ref<OpNode>(call.op)) {
  for (Tensor& result : results_) {
    if (!result.defined()) continue;
    // What `__torch_dispatch__` returns has a Python object, whose type must not be lost.
    const uint32_t owners = result.impl()->wrapper != nullptr && !result.requires_grad() ? 2 : 1;
    if (call.op.schema().is_view) {
      const Tensor& source = call.arguments[0].tensor();
      if (result.impl()->references > owners) result = result.detached();
      result.impl()->severed = false;  // Grad mode was off only while the kernel ran.
      result.impl()->base =
          source.impl()->base ? source.impl()->base : Ref<TensorImpl>::share(source.impl());
    } else if (result.impl()->references > owners || result.impl()->base ||
               result.impl()->severed) {
      // What the kernel made it from has no history, so it must not count as a base.
      result = result.detached();
    }
  }
}

Recorder::~Recorder() = default;

Saved Recorder::save(const Tensor& tensor) {
  node_->reads_complex |= tensor.defined() && is_complex(tensor.dtype());
  for (uint32_t i = 0; i < results_.size(); ++i) {
    if (tensor.defined() && tensor.is(results_[i]) && is_differentiable(i)) {
      return {tensor, *node_, i};
    }
  }
  return Saved(tensor);
}

void Recorder::holomorphic() { node_->complex_rules = ComplexRules::Holomorphic; }
void Recorder::handles_complex() { node_->complex_rules = ComplexRules::Exact; }

bool Recorder::is_differentiable(size_t result) const {
  return results_[result].defined() && category(results_[result].dtype()) >= Category::Float &&
         std::find(constants_.begin(), constants_.end(), result) == constants_.end();
}

void Recorder::add_rule(TensorList inputs, Ref<Rule> rule) {
  if (std::none_of(inputs.begin(), inputs.end(), needs)) return;
  for (const Tensor& input : inputs) {
    node_->edges.push_back(gradient_edge(input));
    handled_.push_back(input.impl());
  }
  rule->inputs = inputs.size();
  node_->rules.push_back(std::move(rule));
}

void Recorder::finish() {
  for (size_t i = 0; i < call_.arguments.size(); ++i) {
    if (call_.arguments[i].is_scalar() && call_.arguments[i].scalar().is_complex()) {
      // A `value` fills places; any other number may be a factor.
      node_->reads_complex |= call_.op.schema().parameters[i].name != "value";
    }
    const TensorList inputs = call_.arguments[i].tensors();
    // Lists are handled whole, which keeps this linear in their length.
    const Tensor* first = std::find_if(inputs.begin(), inputs.end(), needs);
    if (first == inputs.end() ||
        std::find(handled_.begin(), handled_.end(), first->impl()) != handled_.end()) {
      continue;
    }
    gradients(inputs, [op = &call_.op, i](const Gradients&) -> Tensors {
      fail<NotImplementedError>("the derivative of {} for '{}' is not implemented", op->name(),
                                op->schema().parameters[i].name);
    });
  }
  if (node_->rules.empty()) return;
  node_->saves_tensors = Saved::count() != node_->saved_before;
  for (size_t i = 0; i < results_.size(); ++i) {
    Edge edge = node_->add_output(results_[i]);
    if (is_differentiable(i)) set_history(results_[i], std::move(edge));
  }
  node_->announce();
}

namespace {

Results record_composed(const Call& call) {
  Results results = call.proceed();
  for (const Tensor& result : results.tensors) {
    if (!result.defined() || !result.impl()->base || result.impl()->base->references > 1) continue;
    gradient_edge(result);
    forget_temporary_base(result);
  }
  // A result that anyone else holds is an argument, whose node is another op's.
  Node* node = results.tensors.size() == 1 && results.tensors[0].defined()
                   ? solely_owned_node(results.tensors[0])
                   : nullptr;
  if (auto* last = dynamic_cast<OpNode*>(node)) last->outermost = &call.op;
  return results;
}

Results record(const Call& call) {
  if (call.op.differentiation() == Differentiation::Composed) return record_composed(call);
  const GradMode below(false);
  Results results = call.proceed();
  const bool has_floats =
      std::any_of(results.tensors.begin(), results.tensors.end(), [](const Tensor& result) {
        return result.defined() && category(result.dtype()) >= Category::Float;
      });
  if (has_floats && call.op.differentiation() == Differentiation::Derivative) {
    Recorder recorder(call, results.tensors);
    call.op.derive(recorder, call.arguments.data());
    recorder.finish();
  }
  return results;
}

/// An in-place op is its functional form, a copy, and a change of history. So it needs no
/// derivative of its own.
void record_in_place(const Call& call) {
  const Tensor& target = call.arguments[0].tensor();
  check_in_place(call.op.name(), target);
  const Call functional{call.op, call.arguments, false, call.remaining};
  if (call.op.schema().is_view) {
    const Tensor view = record(functional).as<Tensor>();
    const Edge edge = gradient_edge(view);
    target.rebind(view.storage(), view.dtype(), view.sizes(), view.strides(), view.offset());
    count_change(target);
    set_history(target, edge);
    return;
  }
  Tensor result;
  {
    const ScopedValue<const Storage*> saving_copies(Saved::doomed_storage(),
                                                    target.storage().get());
    result = record(functional).as<Tensor>();
  }
  check_result_fits(call.op.name(), result.sizes(), result.dtype(), target);
  common_device(call.op.name(), {result, target});
  result = handles::to(result, target.device(), target.dtype());
  if (!result.requires_grad() && target.requires_grad()) {
    // The target keeps requiring grad, though none now reaches what it held before.
    const Call overwrite{call.op, {}, false, 0};
    Tensors results{result};
    Recorder recorder(overwrite, results);
    recorder.gradient(target, [](const Tensor&) { return Tensor(); });
    recorder.finish();
    result = results[0];
  }
  const Edge edge = gradient_edge(result);
  {
    const GradMode below(false);
    handles::copy_(target, result);
  }
  if (edge.node) rebase_history(target, edge);
}

const LayerHandler autograd_layer{Layer::Autograd, [](const Call& call) {
                                    if (!call.in_place) return record(call);
                                    record_in_place(call);
                                    return Results();
                                  }};

}  // namespace

}  // namespace rushlight::autograd
