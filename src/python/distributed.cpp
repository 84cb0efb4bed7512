// Process groups, their work, and the buckets of DistributedDataParallel. `rushlight.distributed`
// gives them PyTorch's interface.

#include <algorithm>

#include "rushlight/distributed/gradient_buckets.h"
#include "rushlight/distributed/nccl.h"
#include "rushlight/python/bind.h"

namespace rushlight::python {
namespace {

using distributed::GradientBuckets;
using distributed::Group;
using distributed::Milliseconds;
using distributed::Work;

struct Started {
  Ref<Group> group;
  Ref<Work> work;
};

using GroupObject = Instance<Ref<Group>>;
using WorkObject = Instance<Started>;
using BucketsObject = Instance<Ref<GradientBuckets>>;

PyTypeObject* group_type;
PyTypeObject* work_type;
PyTypeObject* buckets_type;

void check_signals() { checked(PyErr_CheckSignals()); }

std::optional<Milliseconds> duration_of(std::optional<double> seconds) {
  constexpr double kLongest = 1e9;
  if (!seconds) return std::nullopt;
  if (!(*seconds > 0)) fail<ValueError>("a timeout must be positive, but is {} s", *seconds);
  return std::chrono::ceil<Milliseconds>(
      std::chrono::duration<double>(std::min(*seconds, kLongest)));
}

template <class Enum, size_t Count>
Enum named(const std::string_view (&names)[Count], std::string_view name) {
  const auto* found = std::find(names, names + Count, name);
  if (found == names + Count) fail<ValueError>("no collective or reduction is called {}", name);
  return static_cast<Enum>(found - names);
}

int as_int(int64_t number, std::string_view what) {
  if (number != static_cast<int>(number)) fail<ValueError>("{} {} is out of range", what, number);
  return static_cast<int>(number);
}

uint32_t as_tag(int64_t tag) {
  if (tag < 0) fail("a tag must not be negative, but is {}", tag);
  return as_int(tag, "tag");
}

std::vector<std::string> introduce_through(PyObject* callable,
                                           const std::vector<std::string>& addresses) {
  const Object given = new_list();
  for (const std::string& address : addresses) {
    const Object bytes =
        Object::own(PyBytes_FromStringAndSize(address.data(), std::ssize(address)));
    append(given, bytes);
  }
  std::vector<std::string> answers;
  for (PyObject* answer : Items(Object::borrow(callable)(given).get())) {
    char* start = nullptr;
    Py_ssize_t length = 0;
    checked(PyBytes_AsStringAndSize(answer, &start, &length));
    answers.emplace_back(start, length);
  }
  return answers;
}

Object wrap_work(PyObject* group, Ref<Work> work) {
  return WorkObject::make(work_type, {GroupObject::of(group), std::move(work)});
}

void add_group_type(PyObject* module) {
  PyType_Slot slots[] = {
      constructor("Group", "rank size interface host timeout use_nccl introduce",
                  [](PyObject*, int64_t rank, int64_t size, std::string_view interface,
                     std::string_view host, double timeout, bool use_nccl, PyObject* introduce) {
                    const distributed::MeshOptions options{
                        as_int(rank, "rank"), as_int(size, "size"), std::string(interface),
                        std::string(host), *duration_of(timeout)};
                    return GroupObject::make(
                        group_type, make_ref<Group>(options, use_nccl,
                                                    [&](const std::vector<std::string>& own) {
                                                      return introduce_through(introduce, own);
                                                    }));
                  }),
      slot(Py_tp_dealloc, GroupObject::destroy),
      {}};
  group_type = add_type(module, {"rushlight._C.Group", sizeof(GroupObject), 0, 0, slots});
  add_methods(
      group_type,
      {
          method("start", "kind inputs outputs reduction root timeout",
                 [](PyObject* self, std::string_view kind, const Tensors& inputs,
                    const Tensors& outputs, std::string_view reduction, int64_t root,
                    std::optional<double> timeout) {
                   using namespace distributed;
                   return wrap_work(self, GroupObject::of(self)->start(
                                              named<Kind>(kKindNames, kind), inputs, outputs,
                                              named<Reduction>(kReductionNames, reduction), root,
                                              duration_of(timeout)));
                 }),
          method("send", "",
                 [](PyObject* self, const Tensor& tensor, int64_t peer, int64_t tag) {
                   return wrap_work(self, GroupObject::of(self)->send(tensor, peer, as_tag(tag)));
                 }),
          method(
              "receive", "",
              [](PyObject* self, const Tensor& tensor, std::optional<int64_t> peer, int64_t tag) {
                return wrap_work(self, GroupObject::of(self)->receive(tensor, peer, as_tag(tag)));
              }),
          method("close", "", [](PyObject* self) { GroupObject::of(self)->close(check_signals); }),
      });
}

void add_work_type(PyObject* module) {
  PyType_Slot slots[] = {slot(Py_tp_dealloc, WorkObject::destroy), {}};
  work_type = add_type(module, {"rushlight._C.Work", sizeof(WorkObject), 0,
                                Py_TPFLAGS_DISALLOW_INSTANTIATION, slots});
  add_methods(work_type,
              {
                  method("is_done", "",
                         [](PyObject* self) { return WorkObject::of(self).work->is_done(); }),
                  method("wait", "timeout",
                         [](PyObject* self, std::optional<double> timeout) -> int64_t {
                           const Started& own = WorkObject::of(self);
                           return own.group->wait(*own.work, duration_of(timeout), check_signals);
                         }),
              });
}

void finish_after_pass(GradientBuckets& buckets) {
  const Object handle = BucketsObject::make(buckets_type, Ref<GradientBuckets>::share(&buckets));
  import("rushlight._C").attribute("queue_callback")(handle.attribute("finish"));
}

Object new_buckets(PyObject* group, const Tensors& parameters, PyObject* names,
                   const GradientBuckets::Options& options) {
  if (Py_TYPE(group) != group_type) fail<TypeError>("expected a group, not {}", type_name(group));
  std::vector<std::string> texts;
  for (PyObject* name : Items(names)) texts.emplace_back(cast<std::string_view>(name));
  return BucketsObject::make(
      buckets_type,
      make_ref<GradientBuckets>(GroupObject::of(group), parameters, std::move(texts), options));
}

/// `start(index, is_last, flat, parameters)` returns a function that waits for the result.
GradientBuckets::Custom custom_reduction(const Object& start) {
  return [start](int64_t index, bool is_last, const Tensor& flat, IntList parameters) {
    const Object wait =
        start(to_python(index), to_python(is_last), to_python(flat), to_python(parameters));
    return std::function<Tensor()>([wait]() -> Tensor { return cast<Tensor>(wait().get()); });
  };
}

void add_buckets_type(PyObject* module) {
  PyType_Slot slots[] = {
      constructor("GradientBuckets", "group parameters names bucket_bytes allow_unused is_static",
                  [](PyObject*, PyObject* group, const Tensors& parameters, PyObject* names,
                     int64_t bucket_bytes, bool allow_unused, bool is_static) {
                    return new_buckets(
                        group, parameters, names,
                        {bucket_bytes, allow_unused, is_static, finish_after_pass, check_signals});
                  }),
      slot(Py_tp_dealloc, BucketsObject::destroy),
      {}};
  buckets_type =
      add_type(module, {"rushlight._C.GradientBuckets", sizeof(BucketsObject), 0, 0, slots});
  add_methods(
      buckets_type,
      {
          method("prepare", "", [](PyObject* self) { BucketsObject::of(self)->prepare(); }),
          method("arm", "",
                 [](PyObject* self, bool armed) { BucketsObject::of(self)->arm(armed); }),
          method(
              "divide_by", "",
              [](PyObject* self, int64_t divisor) { BucketsObject::of(self)->divisor = divisor; }),
          method("expect_gradients", "",
                 [](PyObject* self) { BucketsObject::of(self)->expect_gradients(); }),
          method("finish", "", [](PyObject* self) { BucketsObject::of(self)->finish(); }),
          method("reduce_with", "",
                 [](PyObject* self, PyObject* start) {
                   BucketsObject::of(self)->custom = custom_reduction(Object::borrow(start));
                 }),
      });
}

void install(PyObject* module) {
  add_group_type(module);
  add_work_type(module);
  add_buckets_type(module);
  add_functions(module, {function("load_nccl", "", [](std::string_view path) {
                  return distributed::load_nccl(std::string(path));
                })});
}

const Part kDistributed{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
