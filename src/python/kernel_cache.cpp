// The kernel cache, for the `rushlight` command and for tuning results.

#include "rushlight/runtime/kernel_cache.h"

#include "rushlight/python/bind.h"
#include "rushlight/runtime/kernel_table.h"

namespace rushlight::python {
namespace {

/// A path need not be UTF-8.
Object path(const std::string& bytes) {
  return Object::own(PyUnicode_DecodeFSDefault(bytes.c_str()));
}

Object files() {
  const std::vector<std::string> paths = runtime::cache_files();
  Object list = Object::own(PyList_New(std::ssize(paths)));
  for (Py_ssize_t index = 0; index < std::ssize(paths); ++index) {
    PyList_SET_ITEM(list.get(), index, path(paths[index]).release());
  }
  return list;
}

Object entries_and_bytes(const runtime::CacheUsage& usage) {
  return Object::own(Py_BuildValue("(ll)", usage.entries, usage.bytes));
}

void install(PyObject* module) {
  add_functions(
      module,
      {
          function("cache_directory", "", [] { return path(runtime::cache_directory()); }),
          function("cache_files", "", [] { return files(); }),
          function("saved_note", "",
                   [](std::string_view key) {
                     const std::optional<std::string> note = runtime::saved_note(key);
                     return note ? to_python(*note) : none();
                   }),
          function("save_note", "",
                   [](std::string_view key, std::string_view note) {
                     runtime::save_note(key, std::string(note));
                   }),
          function("loaded_kernel_count", "", [] { return runtime::kernel_count(); }),
          function("cache_limit", "", [] { return runtime::cache_limit(); }),
          function("cache_usage", "", [] { return entries_and_bytes(runtime::cache_usage()); }),
          function("clear_cache", "", [] { return entries_and_bytes(runtime::clear_cache()); }),
      });
}

const Part kKernelCache{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
