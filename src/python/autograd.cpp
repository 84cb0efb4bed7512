// Gradients on tensors, grad mode, graph nodes, hooks and the backward pass.

#include "rushlight/python/autograd.h"

#include "rushlight/autograd/engine.h"
#include "rushlight/autograd/forward.h"
#include "rushlight/autograd/history.h"
#include "rushlight/autograd/saved.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/python/stack_check.h"
#include "rushlight/tensor/version.h"

namespace rushlight::python {
namespace {

using autograd::Node;
using NodeObject = Instance<Ref<Node>>;
using Self = const Tensor&;

PyTypeObject* node_type;
/// A subclass for each name of a node, since programs print and test the type of a `grad_fn`.
PyObject* node_subclasses;

/// The dict behind `grad_fn.metadata`.
struct Metadata final : Shared {
  Object dict = Object::own(PyDict_New());
};

Object wrap_node(Ref<Node> node) {
  if (!node) return none();
  const Object name = to_python(node->name());
  if (PyDict_GetItem(node_subclasses, name.get()) == nullptr) {
    const Object subclass =
        Object::own(PyObject_CallFunction(reinterpret_cast<PyObject*>(&PyType_Type), "O(O){s:()}",
                                          name.get(), node_type, "__slots__"));
    checked(PyDict_SetItem(node_subclasses, name.get(), subclass.get()));
  }
  auto* type = reinterpret_cast<PyTypeObject*>(PyDict_GetItem(node_subclasses, name.get()));
  return NodeObject::make(type, std::move(node));
}

Object next_functions(const Node& node) {
  const Object list = new_list();
  for (const autograd::Edge& edge : node.edges) {
    append(list, tuple_of(wrap_node(edge.node), edge.index));
  }
  return Object::own(PyList_AsTuple(list.get()));
}

/// Hands nodes to the functions of `autograd.anomaly_mode`.
class AnomalyWatcher final : public autograd::Watcher {
  static Object function(const char* name) {
    return import("rushlight.autograd.anomaly_mode").attribute(name);
  }
  static Object wrapped(Node& node) { return wrap_node(Ref<Node>::share(&node)); }

  void made(Node& node) override { function("_remember_origin")(wrapped(node)); }
  void applied(Node& node, TensorList gradients) override {
    function("_check_gradients")(wrapped(node), to_python(gradients));
  }
  void failed(Node& node) override { function("_report_origin")(wrapped(node)); }
};

class PythonSavedHooks final : public autograd::SavedHooks {
 public:
  PythonSavedHooks(PyObject* pack, PyObject* unpack)
      : pack_(Object::borrow(pack)), unpack_(Object::borrow(unpack)) {}

  Ref<Packed> pack(const Tensor& tensor) override {
    return make_ref<PythonPacked>(pack_(to_python(tensor)), unpack_);
  }

 private:
  struct PythonPacked final : Packed {
    PythonPacked(Object value, Object function)
        : value(std::move(value)), function(std::move(function)) {}
    Tensor unpack() const override { return cast<Tensor>(function(value).get()); }

    Object value;
    Object function;
  };

  Object pack_;
  Object unpack_;
};

class PythonHook final : public autograd::Hook {
 public:
  enum class Kind : uint8_t { Tensor, BeforeNode, AfterNode };

  PythonHook(PyObject* callable, Kind kind) : callable_(Object::borrow(callable)), kind_(kind) {}

  void remove() { callable_ = {}; }
  PyObject* callable() const { return callable_.get(); }

  void run(Tensors& gradients, TensorList incoming) override {
    const Object callable = callable_;
    if (!callable) return;
    const Object seen =
        kind_ == Kind::Tensor ? to_python(gradients[0]) : to_python(gradients.list());
    const Object result =
        kind_ == Kind::AfterNode ? callable(seen, to_python(incoming)) : callable(seen);
    if (result.get() == Py_None) return;
    Tensors changed =
        kind_ == Kind::Tensor ? Tensors{cast<Tensor>(result.get())} : cast<Tensors>(result.get());
    if (changed.size() != gradients.size()) {
      fail("a hook returned {} gradients, but was given {}", changed.size(), gradients.size());
    }
    for (size_t i = 0; i < changed.size(); ++i) check_replacement(gradients[i], changed[i]);
    gradients = std::move(changed);
  }

 private:
  static void check_replacement(const Tensor& before, const Tensor& after) {
    if (!after.defined()) return;
    if (!before.defined()) fail("a hook cannot replace a gradient of None with a tensor");
    if (before.sizes() != after.sizes() || before.dtype() != after.dtype() ||
        before.device() != after.device()) {
      fail("a hook changed a gradient of shape {}, {} on {} to one of shape {}, {} on {}",
           before.sizes(), before.dtype(), before.device(), after.sizes(), after.dtype(),
           after.device());
    }
  }

  Object callable_;
  Kind kind_;
};

using HandleObject = Instance<Ref<PythonHook>>;
PyTypeObject* handle_type;

/// Called before each addition, so that hooks that come and go leave nothing behind.
void drop_removed(autograd::Hooks& hooks) {
  if (hooks.size() < hooks.capacity()) return;
  std::erase_if(hooks, [](const Ref<autograd::Hook>& hook) {
    const auto* own = dynamic_cast<PythonHook*>(hook.get());
    return own != nullptr && own->callable() == nullptr;
  });
  hooks.reserve(2 * hooks.size());
}

Object add_node_hook(autograd::Hooks& hooks, PyObject* callable, PythonHook::Kind kind) {
  drop_removed(hooks);
  auto hook = make_ref<PythonHook>(callable, kind);
  hooks.emplace_back(hook);
  return HandleObject::make(handle_type, std::move(hook));
}

PyObject* compare_nodes(PyObject* self, PyObject* other, int comparison) {
  if (PyObject_TypeCheck(other, node_type) == 0 || (comparison != Py_EQ && comparison != Py_NE)) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  return to_python((NodeObject::of(self) == NodeObject::of(other)) == (comparison == Py_EQ))
      .release();
}

void add_graph_types(PyObject* module) {
  PyType_Slot node_slots[] = {
      slot(Py_tp_dealloc, NodeObject::destroy),
      slot(Py_tp_richcompare, compare_nodes),
      slot(
          Py_tp_hash,
          +[](PyObject* self) { return reinterpret_cast<Py_hash_t>(NodeObject::of(self).get()); }),
      {}};
  node_type =
      add_type(module, {"rushlight._C.Node", sizeof(NodeObject), 0,
                        Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, node_slots});
  node_subclasses = Object::own(PyDict_New()).release();
  add_properties(
      node_type,
      {
          property("next_functions",
                   [](PyObject* self) { return next_functions(*NodeObject::of(self)); }),
          property("metadata", [](PyObject* self) { return metadata_of(*NodeObject::of(self)); }),
          property("variable",
                   [](PyObject* self) { return accumulated_leaf(*NodeObject::of(self)); }),
      });
  add_methods(node_type,
              {
                  method("name", "", [](PyObject* self) { return NodeObject::of(self)->name(); }),
                  method("register_prehook", "fn",
                         [](PyObject* self, PyObject* callable) {
                           return add_node_hook(NodeObject::of(self)->pre_hooks, callable,
                                                PythonHook::Kind::BeforeNode);
                         }),
                  method("register_hook", "fn",
                         [](PyObject* self, PyObject* callable) {
                           return add_node_hook(NodeObject::of(self)->post_hooks, callable,
                                                PythonHook::Kind::AfterNode);
                         }),
              });

  PyType_Slot handle_slots[] = {slot(Py_tp_dealloc, HandleObject::destroy), {}};
  handle_type = add_type(module, {"rushlight._C.HookHandle", sizeof(HandleObject), 0,
                                  Py_TPFLAGS_DISALLOW_INSTANTIATION, handle_slots});
  add_properties(handle_type, {property("id", [](PyObject* self) {
                   return reinterpret_cast<intptr_t>(HandleObject::of(self).get());
                 })});
  add_methods(handle_type,
              {
                  method("remove", "", [](PyObject* self) { HandleObject::of(self)->remove(); }),
                  method("__enter__", "", [](PyObject* self) { return Object::borrow(self); }),
                  method("__exit__", "",
                         [](PyObject* self, PyObject*, PyObject*, PyObject*) {
                           HandleObject::of(self)->remove();
                         }),
              });
}

void add_tensor_members() {
  add_properties(
      tensor_type,
      {
          property(
              "requires_grad", [](Self self) { return self.requires_grad(); },
              [](Self self, bool required) { autograd::set_requires_grad(self, required); }),
          property(
              "grad", [](Self self) { return autograd::grad(self); },
              [](Self self, std::optional<Tensor> grad) {
                autograd::set_grad(self, grad ? *std::move(grad) : Tensor());
              }),
          property("grad_fn", [](Self self) { return wrap_node(autograd::grad_fn(self)); }),
          property("is_leaf", [](Self self) { return autograd::is_leaf(self); }),
          property("retains_grad", [](Self self) { return autograd::retains_grad(self); }),
          property("output_nr", [](Self self) { return autograd::gradient_edge(self).index; }),
      });
  add_methods(tensor_type,
              {
                  method("requires_grad_", "requires_grad",
                         [](Self self, std::optional<bool> required) {
                           autograd::set_requires_grad(self, required.value_or(true));
                           return self;
                         }),
                  method("is_inference", "", [](Self self) { return self.impl()->inference; }),
                  method("retain_grad", "", [](Self self) { autograd::retain_grad(self); }),
                  method("detach_", "",
                         [](Self self) {
                           autograd::drop_history(self);
                           return autograd::drop_tangents(self);
                         }),
                  method("register_hook", "hook",
                         [](Self self, PyObject* callable) {
                           auto hook = make_ref<PythonHook>(callable, PythonHook::Kind::Tensor);
                           if (const auto edge = autograd::gradient_edge(self); edge.node) {
                             drop_removed(edge.node->outputs[edge.index].hooks);
                           }
                           autograd::add_hook(self, hook);
                           return HandleObject::make(handle_type, std::move(hook));
                         }),
              });
}

/// What Python code that runs inside a backward pass may ask of it.
struct PassState {
  int64_t number;
  bool accumulates_all;
  Object callbacks = new_list();
};

thread_local PassState* current_pass = nullptr;

PassState& running_pass() {
  if (current_pass == nullptr) fail("this can be called only during a backward pass");
  return *current_pass;
}

Object run_backward(const Tensors& roots, const Tensors& seeds, bool retain_graph,
                    bool create_graph, const Tensors& inputs, bool accumulate) {
  require_defined(roots);
  require_defined(inputs);
  // Backward passes nest when a hook or a Function starts one.
  const Nesting nesting(" in a backward pass");
  if (current_pass != nullptr) require_stack("backward passes");
  static int64_t passes = 0;
  PassState pass{++passes, accumulate && inputs.empty()};
  const ScopedValue innermost(current_pass, &pass);
  const Tensors gradients = autograd::backward(
      roots, seeds,
      {retain_graph, create_graph, inputs, accumulate, [] { checked(PyErr_CheckSignals()); }});
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pass.callbacks.get()); ++i) {
    Object::borrow(PyList_GET_ITEM(pass.callbacks.get(), i))();
  }
  return to_python(gradients.list());
}

/// Lets Python keep a tensor as a derivative would.
void add_saved_tensor_type(PyObject* module) {
  using SavedObject = Instance<autograd::Saved>;
  PyType_Slot slots[] = {constructor("SavedTensor", "",
                                     [](PyObject* type, Self tensor) {
                                       return SavedObject::make(
                                           reinterpret_cast<PyTypeObject*>(type),
                                           autograd::Saved(tensor));
                                     }),
                         slot(Py_tp_dealloc, SavedObject::destroy),
                         {}};
  add_methods(add_type(module, {"rushlight._C.SavedTensor", sizeof(SavedObject), 0, 0, slots}),
              {method("unpack", "", [](PyObject* self) { return *SavedObject::of(self); })});
}

void install(PyObject* module) {
  add_graph_types(module);
  add_tensor_members();
  add_saved_tensor_type(module);
  add_functions(
      module,
      {
          function("is_grad_enabled", "", [] { return is_grad_enabled(); }),
          function("set_grad_enabled", "",
                   [](PyObject* enabled) {
                     set_grad_enabled(checked(PyObject_IsTrue(enabled)) != 0 &&
                                      !thread_state().inference_mode);
                   }),
          function("set_anomaly_enabled", "",
                   [](bool enabled) {
                     static AnomalyWatcher anomalies;
                     autograd::watcher() = enabled ? &anomalies : nullptr;
                   }),
          function("is_anomaly_enabled", "", [] { return autograd::watcher() != nullptr; }),
          function("push_saved_tensors_hooks", "",
                   [](PyObject* pack, PyObject* unpack) {
                     autograd::push_saved_hooks(make_ref<PythonSavedHooks>(pack, unpack));
                   }),
          function("pop_saved_tensors_hooks", "", [] { autograd::pop_saved_hooks(); }),
          function("gradient_edge", "",
                   [](Self tensor) {
                     autograd::Edge edge = autograd::gradient_edge(tensor);
                     return tuple_of(wrap_node(std::move(edge.node)), edge.index);
                   }),
          function("increment_version", "", [](Self tensor) { count_change(tensor); }),
          function("current_backward_pass", "", [] { return running_pass().number; }),
          function("backward_pass_accumulates_all", "",
                   [] { return running_pass().accumulates_all; }),
          function("queue_callback", "",
                   [](PyObject* callback) {
                     checked(PyList_Append(running_pass().callbacks.get(), callback));
                   }),
          function("will_execute", "",
                   [](PyObject* node) {
                     if (PyObject_TypeCheck(node, node_type) == 0)
                       fail<TypeError>("expected a node, but got {}", type_name(node));
                     return autograd::will_execute(*NodeObject::of(node));
                   }),
          function("is_inference_mode_enabled", "", [] { return thread_state().inference_mode; }),
          function("set_inference_mode", "",
                   [](bool enabled) { thread_state().inference_mode = enabled; }),
          function("run_backward", "tensors gradients retain_graph create_graph inputs accumulate",
                   [](const Tensors& roots, const Tensors& seeds, bool retain_graph,
                      bool create_graph, const Tensors& inputs, bool accumulate) {
                     return run_backward(roots, seeds, retain_graph, create_graph, inputs,
                                         accumulate);
                   }),
      });
}

const Part kAutograd{Part::kMembers, install};

}  // namespace

Object metadata_of(Node& node) {
  if (!node.annotations) node.annotations = make_ref<Metadata>();
  return static_cast<Metadata&>(*node.annotations).dict;
}

int traverse_history(const Tensor& tensor, visitproc visit, void* argument) {
  const Node* node = autograd::solely_owned_node(tensor);
  if (node == nullptr) return 0;
  SmallVector<PyObject*, 8> held{backward_function_of(*node)};
  const auto add_hooks = [&](const autograd::Hooks& hooks) {
    for (const Ref<autograd::Hook>& hook : hooks) {
      // A handle may share the hook, but can only remove it.
      if (const auto* own = dynamic_cast<PythonHook*>(hook.get())) held.push_back(own->callable());
    }
  };
  add_hooks(node->pre_hooks);
  add_hooks(node->post_hooks);
  for (const autograd::Output& output : node->outputs) add_hooks(output.hooks);
  if (node->annotations) held.push_back(static_cast<Metadata&>(*node->annotations).dict.get());
  for (PyObject* object : held) {
    if (const int stop = object != nullptr ? visit(object, argument) : 0) return stop;
  }
  return 0;
}

void require_defined(TensorList tensors) {
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) fail<TypeError>("expected a Tensor, but got None");
  }
}

}  // namespace rushlight::python
