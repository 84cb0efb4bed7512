#include "rushlight/python/functions.h"

#include <structmember.h>

#include <vector>

#include "rushlight/autograd/history.h"
#include "rushlight/python/pinning.h"
#include "rushlight/python/torch_function.h"

namespace rushlight::python {
namespace {

struct Overload {
  Signature signature;
  PyTypeObject* result_type = nullptr;  ///< For a tuple with named fields; made at first use.
};

/// All the overloads of one name, in one form.
struct Function {
  vectorcallfunc entry;
  std::string name;
  bool is_method;
  std::vector<Overload> overloads;
};

using FunctionObject = Instance<Function>;

PyTypeObject* function_type;
PyTypeObject* method_type;
PyObject* methods;
PyObject* return_types;

PyTypeObject* named_tuple_type(const Schema& schema) {
  const Object name = to_python(schema.name);
  if (PyObject* known = PyDict_GetItem(return_types, name.get())) {
    const auto fields = Object::borrow(known).attribute("n_fields");
    if (cast<int64_t>(fields.get()) == static_cast<int64_t>(schema.fields.size())) {
      return reinterpret_cast<PyTypeObject*>(Py_NewRef(known));
    }
  }
  // The type points into these for good.
  const auto keep = [](std::string text) { return (new std::string(std::move(text)))->c_str(); };
  auto* fields = new PyStructSequence_Field[schema.fields.size() + 1]{};
  for (size_t i = 0; i < schema.fields.size(); ++i)
    fields[i].name = keep(std::string(schema.fields[i]));
  PyStructSequence_Desc description{keep(format("torch.return_types.{}", schema.name)), nullptr,
                                    fields, static_cast<int>(schema.fields.size())};
  Object type = Object::own(reinterpret_cast<PyObject*>(PyStructSequence_NewType(&description)));
  checked(PyDict_SetItem(return_types, name.get(), type.get()));
  return reinterpret_cast<PyTypeObject*>(type.release());
}

Object wrap_results(Overload& overload, Results results) {
  const Schema& schema = overload.signature.op->schema();
  if (schema.returns == Schema::Returns::Tensor) return to_python(std::move(results.tensors[0]));
  if (schema.returns == Schema::Returns::Number) return to_python(results.scalar);
  if (schema.returns == Schema::Returns::Tuple && results.tensors.empty())
    return Object::borrow(Py_None);
  Object tuple = to_python(results.tensors.list());
  if (schema.fields.empty()) return tuple;
  if (overload.result_type == nullptr) overload.result_type = named_tuple_type(schema);
  return Object::borrow(reinterpret_cast<PyObject*>(overload.result_type))(tuple);
}

/// Whether the op accumulates in the dtype of `out=`, unless its last argument names another.
bool accumulates_in_output(const Operator& op) {
  constexpr std::string_view kNames = " sum nansum prod mean nanmean cumsum cumprod ";
  return op.schema().parameters.back().type == ParameterType::DType &&
         kNames.find(format(" {} ", op.name())) != std::string_view::npos;
}

Object call_into(Overload& overload, Arguments& arguments) {
  const Operator& op = *overload.signature.op;
  const Tensors outs = is_tuple_or_list(arguments.out) ? cast<Tensors>(arguments.out)
                                                       : Tensors{cast<Tensor>(arguments.out)};
  for (const Tensor& out : outs) {
    if (!out.defined()) fail<TypeError>("{}: out= must hold tensors, not None", op.name());
  }
  if (outs.empty()) fail<TypeError>("{}: out= must not be empty", op.name());
  if (Box& last = arguments.boxes.back(); last.kind() == Box::Kind::Options) {
    const auto options = last.as<TensorOptions>();
    last = TensorOptions{options.dtype.value_or(outs[0].dtype()),
                         options.device.value_or(outs[0].device()), options.memory_format};
  } else if (last.is_none() && accumulates_in_output(op)) {
    last = outs[0].dtype();
  }
  op.call_into(arguments.boxes, outs);
  if (arguments.requires_grad) autograd::set_requires_grad(outs[0], true);
  return wrap_results(overload, outs);
}

Object run(Overload& overload, Arguments& arguments) {
  const Operator& op = *overload.signature.op;
  if (overload.signature.in_place) {
    op.call_in_place(arguments.boxes);
    return to_python(arguments.boxes[0].tensor());
  }
  if (arguments.out != nullptr) return call_into(overload, arguments);
  Results results = op.call(arguments.boxes);
  if (arguments.pin_memory) pin_new_tensor(results.tensors[0]);
  if (arguments.requires_grad) autograd::set_requires_grad(results.tensors[0], true);
  return wrap_results(overload, std::move(results));
}

/// Null if no overload takes these arguments.
Object try_call(PyObject* callable, const Given& given) {
  if (is_intercepted(given)) [[unlikely]] {
    return intercept(callable, given);
  }
  for (const auto mode : {Arguments::Mode::Strict, Arguments::Mode::Lenient}) {
    for (Overload& overload : FunctionObject::of(callable).overloads) {
      Arguments arguments;
      if (arguments.match(overload.signature, given, mode)) return run(overload, arguments);
    }
  }
  return {};
}

std::string list_overloads(const Function& function) {
  std::string text;
  for (const Overload& overload : function.overloads) {
    text += format("\n * {}", overload.signature.op->schema().text);
  }
  return text;
}

[[noreturn]] void fail_arguments(const Function& function, const Given& given) {
  if (function.overloads.size() == 1) {
    Arguments().match(function.overloads[0].signature, given, Arguments::Mode::Explained);
  }
  std::string received;
  for (size_t i = 0; i < given.positional + given.keyword_count(); ++i) {
    if (i > 0) received += ", ";
    if (i >= given.positional) {
      received += format("{}=", cast<std::string_view>(given.keyword(i - given.positional)));
    }
    received += type_name(given.values[i]);
  }
  fail<TypeError>(
      "{}() received an invalid combination of arguments - got ({}), but expected one of:{}",
      function.name, received, list_overloads(function));
}

PyObject* vectorcall(PyObject* callable, PyObject* const* values, size_t count,
                     PyObject* keywords) {
  return guarded([&] {
    const Given given{values, static_cast<size_t>(PyVectorcall_NARGS(count)), keywords};
    Object result = try_call(callable, given);
    if (!result) fail_arguments(FunctionObject::of(callable), given);
    return result;
  });
}

PyObject* bind_method(PyObject* self, PyObject* receiver, PyObject*) {
  return receiver == nullptr || receiver == Py_None ? Py_NewRef(self)
                                                    : PyMethod_New(self, receiver);
}

PyTypeObject* add_callable_type(PyObject* module, const char* name, bool is_method) {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, sizeof(PyObject), READONLY},
                                  {}};
  static PyGetSetDef properties[] = {
      property("__name__", [](PyObject* self) { return FunctionObject::of(self).name; }),
      property("__qualname__",
               [](PyObject* self) {
                 const Function& function = FunctionObject::of(self);
                 return function.is_method ? "Tensor." + function.name : function.name;
               }),
      property("__doc__", [](PyObject* self) { return list_overloads(FunctionObject::of(self)); }),
      {}};
  static PyMethodDef own_methods[] = {method("__reduce__", "",
                                             [](PyObject* self) {
                                               const Function& function = FunctionObject::of(self);
                                               return tuple_of(
                                                   import("rushlight._C").attribute("_function"),
                                                   tuple_of(function.name, function.is_method));
                                             }),
                                      {}};
  PyType_Slot slots[] = {slot(Py_tp_dealloc, FunctionObject::destroy),
                         slot(Py_tp_call, PyVectorcall_Call),
                         slot(
                             Py_tp_repr,
                             +[](PyObject* self) {
                               return PyUnicode_FromFormat("<built-in function %s>",
                                                           FunctionObject::of(self).name.c_str());
                             }),
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, own_methods},
                         is_method ? slot(Py_tp_descr_get, bind_method) : PyType_Slot{},
                         {}};
  const unsigned flags = Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                         Py_TPFLAGS_DISALLOW_INSTANTIATION |
                         (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  return add_type(module, {name, sizeof(FunctionObject), 0, flags, slots});
}

/// Adds an overload to the entry for `name` in `table`.
void add_overload(PyObject* table, std::string_view name, const Operator& op, bool is_method,
                  bool in_place) {
  const std::string full = std::string(name) + (in_place ? "_" : "");
  const Object key = Object::own(PyUnicode_InternFromString(full.c_str()));
  if (PyDict_GetItem(table, key.get()) == nullptr) {
    const Object made = FunctionObject::make(is_method ? method_type : function_type,
                                             {vectorcall, full, is_method});
    checked(PyDict_SetItem(table, key.get(), made.get()));
  }
  FunctionObject::of(PyDict_GetItem(table, key.get()))
      .overloads.push_back({{op, is_method, in_place}});
}

bool has_receiver(const Operator& op) {
  for (const Parameter& parameter : op.schema().parameters) {
    if (parameter.name == "self") return true;
  }
  return false;
}

void install(PyObject* module) {
  function_type = add_callable_type(module, "rushlight._C.OpFunction", false);
  method_type = add_callable_type(module, "rushlight._C.OpMethod", true);
  const auto add_table = [&](const char* name) {
    Object table = Object::own(PyDict_New());
    add_object(module, name, table);
    return table.release();
  };
  PyObject* operators = add_table("operators");
  PyObject* functions = add_table("functions");
  methods = add_table("methods");
  return_types = Object::own(PyDict_New()).release();

  const auto expose = [&](std::string_view name, const Operator& op) {
    for (const bool in_place : {false, true}) {
      if (in_place && (op.forms() & kInPlace) == 0) continue;
      add_overload(operators, name, op, false, in_place);
      if (has_receiver(op) && (in_place || (op.forms() & kMethod) != 0)) {
        add_overload(methods, name, op, true, in_place);
      }
      if ((op.forms() & kFunction) != 0) add_overload(functions, name, op, false, in_place);
    }
  };
  for (const Operator* op : all_operators()) {
    expose(op->name(), *op);
    for (const Alias* alias : all_aliases()) {
      if (alias->target == op->name()) expose(alias->name, *op);
    }
  }
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(methods, &at, &name, &value) != 0;) {
    checked(PyObject_SetAttr(reinterpret_cast<PyObject*>(tensor_type), name, value));
  }
  add_functions(module, {function("return_types", "", [] {
                  for (const Operator* op : all_operators()) {
                    if (!op->schema().fields.empty()) Py_DECREF(named_tuple_type(op->schema()));
                  }
                  return Object::own(PyDict_Copy(return_types));
                })});
  add_functions(module, {function("_function", "", [](PyObject* key, bool is_method) {
                  const Object table =
                      import("rushlight._C").attribute(is_method ? "methods" : "operators");
                  return Object::own(PyObject_GetItem(table.get(), key));
                })});
}

const Part kFunctions{Part::kMembers, install};

}  // namespace

Object function_of(const Operator& op, bool in_place) {
  const std::string name = std::string(op.name()) + (in_place ? "_" : "");
  return FunctionObject::make(function_type, {vectorcall, name, false, {{{op, false, in_place}}}});
}

PyObject* OperatorSymbol::operator()(List<PyObject*> operands) {
  return guarded([&] {
    if (function_ == nullptr) {
      PyObject* found = PyDict_GetItemString(methods, name_);
      if (found == nullptr || !Py_IS_TYPE(found, method_type)) {
        fail<NotImplementedError>("there is no operator named '{}'", name_);
      }
      function_ = Py_NewRef(found);
    }
    Object result = try_call(function_, {operands.data(), operands.size()});
    return result ? result : Object::borrow(Py_NotImplemented);
  });
}

}  // namespace rushlight::python
