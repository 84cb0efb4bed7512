#include "rushlight/python/launcher.h"

#include <algorithm>
#include <bit>

#include "rushlight/python/bind.h"
#include "rushlight/python/loaded_kernel.h"

namespace rushlight::python {
namespace {

/// How many sets of values of its globals are remembered for one key.
constexpr size_t kMostTwins = 16;

Object interned(PyObject* text) {
  PyObject* copy = Object::own(PyUnicode_FromObject(text)).release();
  PyUnicode_InternInPlace(&copy);
  return Object::own(copy);
}

/// `ours` is interned.
bool is_same_name(PyObject* ours, PyObject* given) {
  return ours == given ||
         (PyUnicode_CHECK_INTERNED(given) == 0 && PyUnicode_Compare(ours, given) == 0);
}

/// Null if there is none any more.
Object current_value(PyObject* place, PyObject* name) {
  if (PyDict_Check(place)) return Object::borrow(PyDict_GetItem(place, name));
  if (PyCell_Check(place)) return Object::borrow(PyCell_GET(place));
  PyObject* value = PyObject_GetAttr(place, name);
  if (value == nullptr) PyErr_Clear();
  return value != nullptr ? Object::own(value) : Object();
}

bool is_same_constant(PyObject* a, PyObject* b) {
  try {
    VariantKey keys[2];
    keys[0].add_constant(a);
    keys[1].add_constant(b);
    return keys[0].equals(keys[1]);
  } catch (const PythonError&) {
    return false;
  }
}

bool still_hold(PyObject* reads) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(reads); ++i) {
    PyObject* read = PyTuple_GET_ITEM(reads, i);
    const Object now = current_value(PyTuple_GET_ITEM(read, 0), PyTuple_GET_ITEM(read, 1));
    PyObject* then = PyTuple_GET_ITEM(read, 2);
    if (now.get() != then && (!now || !is_same_constant(now.get(), then))) return false;
  }
  return true;
}

Object checked_reads(PyObject* reads) {
  Object all = Object::own(PySequence_Tuple(reads));
  for (PyObject* read : Items(all.get())) {
    if (!PyTuple_Check(read) || PyTuple_GET_SIZE(read) != 3) {
      fail<TypeError>("each read must be (place, name, value)");
    }
  }
  return all;
}

Object keywords_of(const Given& given, List<PyObject*> skipped) {
  Object keywords = Object::own(PyDict_New());
  given.put_keywords_in(keywords);
  for (PyObject* name : skipped) {
    if (checked(PyDict_Contains(keywords.get(), name)) != 0) PyDict_DelItem(keywords.get(), name);
  }
  return keywords;
}

void call_hooks(PyObject* hooks, const Given& given, List<PyObject*> skipped) {
  for (PyObject* hook : Items(hooks)) {
    Object::own(PyObject_VectorcallDict(hook, given.values, given.positional,
                                        keywords_of(given, skipped).get()));
  }
}

void launch(PyObject* loaded, const ir::Grid& grid, const KernelCall& call) {
  std::optional<runtime::UsingStream> following;
  if (call.stream != nullptr) following.emplace(*call.stream);
  const std::string printed = loaded_kernel(loaded).launch(grid, call.arguments);
  if (printed.empty()) [[likely]] {
    return;
  }
  PyObject* out = PySys_GetObject("stdout");
  if (out == nullptr || out == Py_None) return;
  Object::borrow(out).attribute("write")(to_python(printed));
}

}  // namespace

struct Launcher::Binding {
  SmallVector<PyObject*, 64> values;  ///< One for each parameter.
  SmallVector<std::pair<PyObject*, PyObject*>, 8> options;
};

Launcher::Launcher(PyObject* name, PyObject* parameters, int64_t positional, PyObject* adapt,
                   PyObject* hooks)
    : name_(interned(name)), adapt_(Object::borrow(adapt)), hooks_(Object::borrow(hooks)) {
  if (!PyList_Check(hooks)) fail<TypeError>("the hooks must be a list");
  for (PyObject* parameter : Items(parameters)) {
    const Items fields(parameter);
    if (fields.size() != 6) fail<TypeError>("a parameter has 6 fields, but got {}", fields.size());
    const Items fallback(fields[1]);
    parameters_.push_back({interned(fields[0]),
                           fallback.size() > 0 ? Object::borrow(fallback[0]) : Object(),
                           cast<bool>(fields[2]), cast<bool>(fields[3]), cast<bool>(fields[4]),
                           cast<std::optional<DType>>(fields[5])});
  }
  positional_ = std::min(static_cast<size_t>(positional), parameters_.size());
}

std::string_view Launcher::name() const { return cast<std::string_view>(name_.get()); }

/// The number of parameters if there is none of this name. Keywords mostly come in order.
size_t Launcher::position_of(PyObject* keyword, size_t expected) const {
  const size_t count = parameters_.size();
  if (expected < count && parameters_[expected].name.get() == keyword) return expected;
  const auto found = std::find_if(parameters_.begin(), parameters_.end(), [&](const auto& each) {
    return is_same_name(each.name.get(), keyword);
  });
  return found - parameters_.begin();
}

void Launcher::bind(const Given& given, List<PyObject*> skipped, Binding& binding) const {
  if (given.positional > positional_) {
    fail<TypeError>("{}() takes {} positional arguments but {} were given", name(), positional_,
                    given.positional);
  }
  binding.values.append({given.values, given.positional});
  binding.values.resize(parameters_.size(), nullptr);
  size_t expected = given.positional;
  for (size_t i = 0; i < given.keyword_count(); ++i) {
    PyObject* keyword = given.keyword(i);
    PyObject* value = given.values[given.positional + i];
    const auto is_keyword = [&](PyObject* other) { return is_same_name(other, keyword); };
    if (std::any_of(skipped.begin(), skipped.end(), is_keyword)) continue;
    const size_t position = position_of(keyword, expected);
    if (position == parameters_.size()) {
      binding.options.push_back({keyword, value});
    } else if (std::exchange(binding.values[position], value) == nullptr) {
      expected = position + 1;
    } else {
      fail<TypeError>("{}() got multiple values for argument '{}'", name(),
                      cast<std::string_view>(keyword));
    }
  }
  for (size_t i = given.positional; i < parameters_.size(); ++i) {
    if (binding.values[i] == nullptr) binding.values[i] = parameters_[i].fallback.get();
    if (binding.values[i] == nullptr) {
      fail<TypeError>("{}() missing required argument '{}'", name(),
                      cast<std::string_view>(parameters_[i].name.get()));
    }
  }
}

ir::Grid Launcher::evaluate(PyObject* grid, const Binding& binding) const {
  Object sizes = Object::borrow(grid);
  if (!PyTuple_Check(grid) && PyCallable_Check(grid) != 0) {
    const Object named = Object::own(PyDict_New());
    for (size_t i = 0; i < parameters_.size(); ++i) {
      checked(PyDict_SetItem(named.get(), parameters_[i].name.get(), binding.values[i]));
    }
    for (const auto& [option, value] : binding.options) {
      checked(PyDict_SetItem(named.get(), option, value));
    }
    sizes = Object::own(PyObject_CallOneArg(grid, named.get()));
  }
  if (!is_tuple_or_list(sizes.get())) {
    fail<TypeError>(
        "{}: the grid must be a tuple such as (n,), or a function that returns one, but got {}",
        name(), type_name(sizes.get()));
  }
  const Items items(sizes.get());
  if (items.size() == 0 || items.size() > 3) {
    fail<ValueError>("{}: the grid must have 1 to 3 sizes, but has {}", name(), items.size());
  }
  int64_t each[] = {1, 1, 1};
  for (size_t i = 0; i < items.size(); ++i) {
    if (PyIndex_Check(items[i]) == 0) {
      fail<TypeError>("{}: the grid's sizes must be integers, but one is a {}", name(),
                      type_name(items[i]));
    }
    each[i] = PyNumber_AsSsize_t(items[i], nullptr);
    if (each[i] == -1 && PyErr_Occurred() != nullptr) throw_python_error();
    if (each[i] < 0 || each[i] > INT32_MAX) {
      fail<ValueError>("{}: the grid's sizes must be in [0, 2^31), but one is {}", name(), each[i]);
    }
  }
  if (int64_t count = 0; __builtin_mul_overflow(each[0] * each[1], each[2], &count)) {
    fail<ValueError>("{}: the grid ({}, {}, {}) has too many programs", name(), each[0], each[1],
                     each[2]);
  }
  return {each[0], each[1], each[2]};
}

Device Launcher::specialise(const Binding& binding, PyObject* kernel, KernelCall& call) const {
  for (size_t i = 0; i < parameters_.size(); ++i) call.add(parameters_[i], binding.values[i]);
  for (const auto& [option, value] : binding.options) {
    call.key.add_constant(option);
    call.key.add_constant(value);
  }
  std::optional<Device> device = call.device();
  if (!device) {
    device = runtime::resolve(cast<Device>(Object::borrow(kernel).attribute("_device")().get()));
  }
  call.key.words.push_back(epoch << 16 | std::bit_cast<uint16_t>(*device));
  return *device;
}

std::shared_ptr<Launcher::Variant> Launcher::find(const VariantKey& key) const {
  const auto found = variants_.find(key.hash());
  if (found == variants_.end()) return nullptr;
  // Comparing may run Python code, and so let another thread add to the list.
  const auto& candidates = found->second;
  for (size_t i = 0; i < candidates.size(); ++i) {  // NOLINT(modernize-loop-convert)
    std::shared_ptr<Variant> variant = candidates[i];
    if (key.equals(variant->key) && still_hold(variant->reads.get())) return variant;
  }
  return nullptr;
}

Object Launcher::run(PyObject* kernel, PyObject* grid, const Given& given,
                     List<PyObject*> skipped) {
  if (PyList_GET_SIZE(hooks_.get()) > 0) call_hooks(hooks_.get(), given, skipped);
  Binding binding;
  bind(given, skipped, binding);
  const ir::Grid sizes = grid != nullptr ? evaluate(grid, binding) : ir::Grid{0};
  KernelCall call(name_.get(), adapt_.get());
  specialise(binding, kernel, call);
  const std::shared_ptr<Variant> variant = find(call.key);
  if (!variant)
    return compile_and_launch(kernel, binding, keywords_of(given, skipped).get(), sizes);
  if (sizes.count() > 0) launch(variant->loaded.get(), sizes, call);
  return variant->result;
}

Object Launcher::compile_and_launch(PyObject* kernel, const Binding& binding, PyObject* keywords,
                                    const ir::Grid& grid) {
  const Object descriptions = new_list();
  KernelCall call(name_.get(), adapt_.get(), descriptions.get());
  const Device device = specialise(binding, kernel, call);
  if (device.is_meta()) fail<ValueError>("{}: tensors on the meta device have no data", name());
  const Items answer(
      Object::borrow(kernel)
          .attribute("_compile")(descriptions, Object::borrow(keywords), to_python(device))
          .get());
  if (answer.size() != 3) fail<TypeError>("_compile must return three values");
  const auto variant = std::make_shared<Variant>(Variant{
      call.key, Object::borrow(answer[0]), Object::borrow(answer[1]), checked_reads(answer[2])});
  auto& twins = variants_[call.key.hash()];
  twins.insert(twins.begin(), variant);
  if (twins.size() > kMostTwins) {
    const std::shared_ptr<Variant> oldest =
        std::move(twins.back());  // Its end may run Python code.
    twins.pop_back();
  }
  if (grid.count() > 0) launch(variant->loaded.get(), grid, call);
  return variant->result;
}

int Launcher::traverse(visitproc visit, void* argument) const {
  int status = 0;
  const auto see = [&](const Object& object) {
    if (status == 0 && object) status = visit(object.get(), argument);
  };
  see(adapt_);
  see(hooks_);
  for (const KernelParameter& parameter : parameters_) see(parameter.fallback);
  for (const auto& [hash, twins] : variants_) {
    for (const std::shared_ptr<Variant>& variant : twins) {
      for (const Object& object : variant->key.objects) see(object);
      see(variant->result);
      see(variant->reads);
    }
  }
  return status;
}

}  // namespace rushlight::python
