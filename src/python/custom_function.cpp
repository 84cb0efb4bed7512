// The graph node behind `autograd.Function`.

#include <algorithm>

#include "rushlight/autograd/engine.h"
#include "rushlight/autograd/history.h"
#include "rushlight/autograd/recorder.h"
#include "rushlight/python/autograd.h"

namespace rushlight::python {
namespace {

using autograd::Saved;

class PythonNode final : public autograd::Node {
 public:
  PythonNode(std::string_view name, PyObject* backward, bool materialize)
      : name_(name), backward_(Object::borrow(backward)), materialize_(materialize) {}

  std::string name() const override { return name_; }
  PyObject* backward() const { return backward_.get(); }

  Tensors apply(const autograd::Gradients& gradients) override {
    if (released_) autograd::fail_second_pass(*this);
    Tensors unpacked;
    for (const Saved& tensor : saved) unpacked.push_back(*tensor);
    Tensors incoming;
    for (size_t i = 0; i < gradients.size(); ++i) {
      const bool is_given = gradients.arrived(i) || (materialize_ && is_tensor[i]);
      incoming.push_back(is_given ? autograd::written_out(gradients[i]) : Tensor());
    }
    Tensors outgoing =
        cast<Tensors>(backward_(to_python(unpacked.list()), to_python(incoming.list())).get());
    // Extra gradients are allowed if they are None.
    while (outgoing.size() > edges.size() && !outgoing.back().defined()) outgoing.pop_back();
    if (outgoing.size() != edges.size()) {
      fail("function {} returned an incorrect number of gradients (expected {}, got {})", name_,
           edges.size(), outgoing.size());
    }
    return outgoing;
  }

  void release_saved() override {
    released_ |= !saved.empty();
    const std::vector<Saved> dropped = std::exchange(saved, {});
  }

  std::vector<Saved> saved;
  SmallVector<bool, 8> is_tensor;  ///< For each output.

 private:
  std::string name_;
  Object backward_;
  bool materialize_;
  bool released_ = false;
};

const Tensor* find(TensorList tensors, const Tensor& wanted) {
  return std::find_if(tensors.begin(), tensors.end(),
                      [&](const Tensor& each) { return each.is(wanted); });
}

bool contains(TensorList tensors, const Tensor& wanted) {
  return find(tensors, wanted) != tensors.end();
}

/// What a Function's forward took, returned and marked. None stands for anything but a tensor.
struct Forward {
  Tensors inputs;
  Tensors outputs;
  Tensors dirty;
  Tensors constant;
  Tensors saved;
};

/// Only a wrapper subclass itself knows what it wraps.
Tensor alias_of(const Tensor& output) {
  if ((output.layers() & bit(Layer::Subclass)) == 0) return output.detached();
  const GradMode recording(false);
  return cast<Tensor>(to_python(output).attribute("detach")().get());
}

/// Returns the outputs as the caller should see them.
Tensors attach(const Ref<PythonNode>& node, const Forward& forward) {
  require_defined(forward.dirty);
  for (const Tensor& input : forward.inputs) node->edges.push_back(autograd::gradient_edge(input));
  for (const Tensor& changed : forward.dirty) autograd::check_in_place(node->name(), changed);

  Tensors results;
  SmallVector<bool, 8> attached;
  for (const Tensor& output : forward.outputs) {
    autograd::Edge edge = node->add_output(output);
    node->is_tensor.push_back(output.defined());
    const bool differentiable = output.defined() && category(output.dtype()) >= Category::Float &&
                                !contains(forward.constant, output);
    const bool in_place = contains(forward.dirty, output);
    // A tensor that has a history or a base of its own keeps it, and an alias is returned.
    const bool taken = output.defined() && (output.requires_grad() || output.base().defined() ||
                                            contains(forward.inputs, output));
    results.push_back(taken && !in_place ? alias_of(output) : output);
    attached.push_back(differentiable);
    if (differentiable) {
      autograd::rebase_history(results.back(), std::move(edge));
      if (taken && !in_place) autograd::note_alias(results.back(), output);
    } else if (in_place && !output.base().defined()) {
      autograd::drop_history(output);  // It is that of the values that were overwritten.
    }
  }

  for (const Tensor& tensor : forward.saved) {
    const size_t index = find(forward.outputs, tensor) - forward.outputs.begin();
    const bool is_result = index < attached.size() && attached[index] &&
                           (contains(forward.dirty, tensor) || !contains(forward.inputs, tensor));
    node->saved.push_back(is_result ? Saved(tensor, *node, static_cast<uint32_t>(index))
                                    : Saved(tensor));
  }
  node->announce();
  return results;
}

const Part kCustomFunction{
    Part::kMembers, [](PyObject* module) {
      // `backward(saved, gradients)` returns a sequence with a gradient or None for each input.
      add_functions(
          module,
          {function(
              "record_function", "name backward inputs outputs dirty constant saved materialize",
              [](std::string_view name, PyObject* backward, const Tensors& inputs,
                 const Tensors& outputs, const Tensors& dirty, const Tensors& constant,
                 const Tensors& saved, bool materialize) {
                const auto node = make_ref<PythonNode>(name, backward, materialize);
                return to_python(attach(node, {inputs, outputs, dirty, constant, saved}).list());
              })});
    }};

}  // namespace

PyObject* backward_function_of(const autograd::Node& node) {
  const auto* own = dynamic_cast<const PythonNode*>(&node);
  return own != nullptr ? own->backward() : nullptr;
}

}  // namespace rushlight::python
