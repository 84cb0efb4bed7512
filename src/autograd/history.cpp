#include "rushlight/autograd/history.h"

#include <pthread.h>

#include <limits>
#include <thread>

#include "rushlight/base/blocking.h"
#include "rushlight/base/release.h"
#include "rushlight/tensor/batch.h"
#include "rushlight/tensor/conjugation.h"
#include "rushlight/tensor/handles.h"

namespace rushlight::autograd {
namespace {

struct History final : Shared {
  ~History() override {
    struct Holder final : Shared {
      explicit Holder(Tensor tensor) : tensor(std::move(tensor)) {}
      Tensor tensor;
    };
    leave();
    // A grad may have a grad, and so on.
    if (grad.defined() && grad.impl()->autograd) release_in_turn(make_ref<Holder>(std::move(grad)));
  }

  Output& output() const { return edge.node->outputs[edge.index]; }
  /// Stops receiving the gradient at `edge`.
  void leave() const {
    if (receives) output().receiver = nullptr;
  }

  Edge edge;  ///< The `grad_fn`, or a leaf's accumulator.
  Tensor grad;
  bool receives = false;
  /// Counts the changes of `edge`.
  uint32_t epoch = 0;
  /// For a view, the base's epoch when `edge` was made.
  uint32_t base_epoch = 0;
  /// See `note_alias`. `writes` counts the recorded writes to the memory of an original, and in its
  /// alias those that `edge` accounts for.
  Tensor original;
  uint32_t writes = 0;
  /// The `generation` in which a thread took the AccumulationLock; 0 if none has it.
  std::atomic<uint32_t> accumulating = 0;
};

constexpr uint64_t kAccumulatorSequence = std::numeric_limits<uint64_t>::max();

/// The end of the graph at a leaf. The engine does its work, through `Output::receiver`.
class Accumulator final : public Node {
 public:
  // It runs as soon as it is ready, so that the gradient does not wait in a buffer.
  Accumulator() { sequence = kAccumulatorSequence; }
  std::string name() const override { return "AccumulateGrad"; }
  Tensors apply(const Gradients&) override { return {}; }
};

/// Part of a base was overwritten through a view. The edges are the old base and the new part.
class Overwrite final : public Node {
 public:
  Overwrite(const Tensor& base, const Tensor& view)
      : base_strides_(base.strides()),
        base_is_marked_(is_marked_conjugate(base)),
        place_(view, Placement::origin_of(base)) {}

  std::string name() const override { return "CopySlices"; }

  Tensors apply(const Gradients& gradients) override {
    const Output& base = outputs[0];
    const Tensor whole = Tensor::empty(base.sizes, base_strides_, base.dtype, base.device);
    mark_conjugate(whole, base_is_marked_);
    handles::copy_(whole, gradients[0]);
    const Tensor part = place_.view_of(whole);
    if (!gradients.wants(0)) return {Tensor(), part};
    const Tensor taken = gradients.wants(1) ? handles::clone(part) : Tensor();
    handles::fill_(part, 0);
    return {whole, taken};
  }

 private:
  Shape base_strides_;
  bool base_is_marked_;
  Placement place_;
};

/// Where gradients end, since the history that they would follow is gone.
class DeadEnd final : public Node {
 public:
  std::string name() const override { return "DetachBackward0"; }
  Tensors apply(const Gradients&) override { return {}; }
};

/// The history of an alias whose original has been overwritten.
class Outdated final : public Node {
 public:
  std::string name() const override { return "Error"; }
  Tensors apply(const Gradients&) override {
    fail(
        "a custom Function returned its input or a view of it, and that result was used after the "
        "input had been modified in place. Return a clone instead");
  }
};

History* find_history(const TensorImpl& impl) { return static_cast<History*>(impl.autograd.get()); }

History& history(const Tensor& tensor) {
  if (!tensor.impl()->autograd) tensor.impl()->autograd = make_ref<History>();
  return *find_history(*tensor.impl());
}

uint32_t base_epoch(const Tensor& tensor) {
  const History* base = tensor.impl()->base ? find_history(*tensor.impl()->base) : nullptr;
  return base != nullptr ? base->epoch : 0;
}

void start_receiving(const Tensor& tensor) {
  History& own = history(tensor);
  own.receives = true;
  own.output().receiver = tensor.impl();
}

/// Gives a view the history of its base, if that has changed since the view was made.
void refresh_view(const Tensor& view) {
  const Tensor base = view.base();
  const History& own = history(view);
  if (!base.requires_grad()) {
    // Detaching the base is one change. After any other, the view's own history is out of date.
    if (own.edge.node && base_epoch(view) > own.base_epoch + 1) {
      set_history(view, make_ref<DeadEnd>()->add_output(view));
    }
    return;
  }
  if (own.edge.node && own.base_epoch == base_epoch(view)) return;
  const GradMode recording(true);
  set_history(view, gradient_edge(Placement(view).view_of(base)));
}

Tensor root_of(const Tensor& tensor) { return tensor.impl()->base ? tensor.base() : tensor; }

void refresh_alias(const Tensor& tensor) {
  const TensorImpl& root = tensor.impl()->base ? *tensor.impl()->base : *tensor.impl();
  History* own = find_history(root);
  if (own == nullptr || !own->original.defined() || own->writes == history(own->original).writes)
    return;
  own->writes = history(own->original).writes;
  set_history(root_of(tensor), make_ref<Outdated>()->add_output(root_of(tensor)));
}

/// Notes that the elements of `base` that `view` covers now come from `edge`.
void overwrite(const Tensor& base, const Tensor& view, Edge edge) {
  const auto node = make_ref<Overwrite>(base, view);
  node->edges = {gradient_edge(base), std::move(edge)};
  set_history(base, node->add_output(base));
}

/// Counts forks. A lock that was taken before one has no holder in the child.
uint32_t generation = 1;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++generation; });

/// Serialises accumulation into one tensor. A thread that waits lets the others run.
class AccumulationLock {
 public:
  explicit AccumulationLock(History& history) : flag_(history.accumulating) {
    while (flag_.exchange(generation, std::memory_order_acquire) == generation) {
      const BlockingScope waiting;
      std::this_thread::yield();
    }
  }
  ~AccumulationLock() { flag_.store(0, std::memory_order_release); }
  AccumulationLock(const AccumulationLock&) = delete;
  AccumulationLock& operator=(const AccumulationLock&) = delete;

 private:
  std::atomic<uint32_t>& flag_;
};

}  // namespace

bool is_accumulator(const Node& node) { return node.sequence == kAccumulatorSequence; }

Ref<Node> grad_fn(const Tensor& tensor) {
  if (!tensor.requires_grad()) return {};
  Ref<Node> node = gradient_edge(tensor).node;
  return is_accumulator(*node) ? Ref<Node>() : node;
}

bool is_leaf(const Tensor& tensor) { return !grad_fn(tensor); }

Edge gradient_edge(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.requires_grad()) return {};
  refresh_alias(tensor);
  if (tensor.impl()->base) refresh_view(tensor);
  History& own = history(tensor);
  if (!own.edge.node) {
    own.edge = make_ref<Accumulator>()->add_output(tensor);
    start_receiving(tensor);
  } else if (is_accumulator(*own.edge.node)) {
    // Assigning to `data` may have changed any of these.
    Output& output = own.output();
    if (output.sizes.list() != tensor.sizes()) output.sizes = tensor.sizes();
    output.dtype = tensor.dtype();
    output.device = tensor.device();
  }
  return own.edge;
}

Node* solely_owned_node(const Tensor& tensor) {
  const History* own = find_history(*tensor.impl());
  if (own == nullptr || !own->edge.node || tensor.impl()->references != 1) return nullptr;
  return own->edge.node->is_unique() ? own->edge.node.get() : nullptr;
}

Tensor accumulated_leaf(const Node& node) {
  return is_accumulator(node) ? Tensor(Ref<TensorImpl>::share(node.outputs[0].receiver)) : Tensor();
}

void set_history(const Tensor& tensor, Edge edge) {
  History& own = history(tensor);
  const bool retains = own.receives && !is_accumulator(*own.edge.node);
  own.leave();
  own.receives = false;
  std::swap(own.edge, edge);
  ++own.epoch;
  own.base_epoch = base_epoch(tensor);
  if (own.edge.node) {
    tensor.impl()->layers |= bit(Layer::Autograd);
    if (retains) start_receiving(tensor);
  } else {
    tensor.impl()->layers &= ~bit(Layer::Autograd);
  }
}

void check_in_place(std::string_view op, const Tensor& target) {
  if (target.impl()->severed) {
    fail("{}: a view that was made with grad mode off cannot be changed in place with grad mode on",
         op);
  }
  const Tensor base = target.base();
  const Tensor& root = base.defined() ? base : target;
  if (root.requires_grad() && is_leaf(root)) {
    fail("{}: a {}leaf Variable that requires grad is being used in an in-place operation.", op,
         base.defined() ? "view of a " : "");
  }
}

void rebase_history(const Tensor& target, Edge edge) {
  refresh_alias(target);
  const Tensor root = root_of(target);
  if (root.is(target)) {
    set_history(target, edge);
  } else {
    overwrite(root, target, edge);
  }
  History& own = history(root);
  ++own.writes;
  if (!own.original.defined()) return;
  ++history(own.original).writes;
  if (!is_leaf(own.original) && own.original.storage() == target.storage())
    overwrite(own.original, target, std::move(edge));
}

void note_alias(const Tensor& alias, const Tensor& of) {
  const Tensor root = root_of(of);
  if (!root.requires_grad() || root.dtype() != alias.dtype()) return;
  History& own = history(alias);
  own.original = history(root).original.defined() ? history(root).original : root;
  own.writes = history(own.original).writes;
}

void drop_history(const Tensor& tensor) {
  tensor.impl()->base = {};
  if (!tensor.impl()->autograd) return;
  history(tensor).original = {};
  set_history(tensor, {});
}

void set_requires_grad(const Tensor& tensor, bool required) {
  if (required == tensor.requires_grad()) return;
  if (!is_leaf(tensor)) {
    fail("only a leaf can stop requiring grad; use detach() on a tensor that was computed");
  }
  if (required && category(tensor.dtype()) < Category::Float) {
    fail("only Tensors of floating point dtype can require gradients, but this one is {}",
         tensor.dtype());
  }
  if (required && tensor.impl()->inference && !thread_state().inference_mode) {
    fail("an inference tensor cannot start requiring grad outside inference mode; clone it first");
  }
  tensor.impl()->layers ^= bit(Layer::Autograd);
  tensor.impl()->base = {};  // A leaf is the root of its own views.
  tensor.impl()->severed = false;
}

Tensor grad(const Tensor& tensor) {
  const History* own = find_history(*tensor.impl());
  return own != nullptr ? own->grad : Tensor();
}

void set_grad(const Tensor& tensor, Tensor gradient) {
  if (gradient.is(tensor)) fail("a tensor cannot be its own grad");
  if (gradient.defined() &&
      (gradient.sizes() != tensor.sizes() || gradient.dtype() != tensor.dtype() ||
       gradient.device() != tensor.device())) {
    fail("a grad of shape {}, {} on {} cannot be assigned to a tensor of shape {}, {} on {}",
         gradient.sizes(), gradient.dtype(), gradient.device(), tensor.sizes(), tensor.dtype(),
         tensor.device());
  }
  if (gradient.defined() || tensor.impl()->autograd) history(tensor).grad = std::move(gradient);
}

void accumulate_grad(const Tensor& tensor, Tensor gradient) {
  if (is_batched(gradient) && !is_batched(tensor)) {
    fail("backward() cannot be called inside vmap; use torch.func.grad");
  }
  History& own = history(tensor);
  const AccumulationLock lock(own);
  if (const Tensor sum = own.grad; sum.defined()) {
    if (is_grad_enabled()) {
      own.grad = handles::add(sum, gradient);
    } else {
      handles::add_(sum, gradient);
    }
    return;
  }
  if ((gradient.layers() & bit(Layer::Subclass)) != 0) {
    own.grad = handles::clone(gradient);
    return;
  }
  // A grad has its tensor's layout, and memory of its own.
  const Shape strides = dense_strides_like(tensor.sizes(), tensor.strides());
  if (!is_grad_enabled() && gradient.impl()->base) gradient = gradient.detached();
  const bool same_layout =
      tensor.is_contiguous() ? gradient.is_contiguous() : gradient.strides() == strides.list();
  if (same_layout && gradient.is_sole_owner() && !gradient.requires_grad() &&
      !is_marked_conjugate(gradient) && gradient.impl()->extent == gradient.storage()->bytes()) {
    own.grad = std::move(gradient);
    return;
  }
  const Tensor copy = Tensor::empty(tensor.sizes(), strides, tensor.dtype(), tensor.device());
  handles::copy_(copy, gradient);
  own.grad = copy;
}

void retain_grad(const Tensor& tensor) {
  if (!tensor.requires_grad()) fail("can't retain_grad on Tensor that has requires_grad=False");
  gradient_edge(tensor);
  start_receiving(tensor);
}

bool retains_grad(const Tensor& tensor) { return !is_leaf(tensor) && history(tensor).receives; }

void add_hook(const Tensor& tensor, Ref<Hook> hook) {
  if (!tensor.requires_grad()) {
    fail("cannot register a hook on a tensor that doesn't require gradient");
  }
  const Edge edge = gradient_edge(tensor);
  edge.node->outputs[edge.index].hooks.push_back(std::move(hook));
}

}  // namespace rushlight::autograd
