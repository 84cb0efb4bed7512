#pragma once

#include <memory>
#include <unordered_map>

#include "rushlight/python/given.h"
#include "rushlight/python/kernel_call.h"

namespace rushlight::python {

/// The warm path of `kernel[grid](...)`: binds the arguments, finds their variant and launches it.
/// On a miss it calls `kernel._compile(descriptions, keywords, device)`, which returns what a
/// launch returns, the LoadedKernel, and the globals that it read.
class Launcher {
 public:
  /// Each parameter is (name, a tuple with its default or else empty, whether it is constant,
  /// whether to specialise by value, whether by alignment, dtype or None). The first `positional`
  /// may be given by position. `hooks` is a list of functions that see each launch's arguments.
  Launcher(PyObject* name, PyObject* parameters, int64_t positional, PyObject* adapt,
           PyObject* hooks);

  /// With a null `grid`, only compiles. Keywords that are in `skipped` are not for the kernel.
  Object run(PyObject* kernel, PyObject* grid, const Given& given, List<PyObject*> skipped = {});

  int traverse(visitproc visit, void* argument) const;

  /// Makes every launcher compile again, as when a setting has changed.
  static void forget_all() { ++epoch; }

 private:
  struct Variant {
    VariantKey key;
    Object result;
    Object loaded;
    Object reads;
  };
  struct Binding;

  void bind(const Given& given, List<PyObject*> skipped, Binding& binding) const;
  size_t position_of(PyObject* keyword, size_t expected) const;
  Device specialise(const Binding& binding, PyObject* kernel, KernelCall& call) const;
  std::shared_ptr<Variant> find(const VariantKey& key) const;
  Object compile_and_launch(PyObject* kernel, const Binding& binding, PyObject* keywords,
                            const ir::Grid& grid);
  ir::Grid evaluate(PyObject* grid, const Binding& binding) const;
  std::string_view name() const;

  static inline uint64_t epoch = 0;

  Object name_;
  std::vector<KernelParameter> parameters_;
  size_t positional_;
  Object adapt_;
  Object hooks_;
  /// By the hash of their keys. Those with equal keys read globals of different values.
  std::unordered_map<uint64_t, std::vector<std::shared_ptr<Variant>>> variants_;
};

}  // namespace rushlight::python
