// `torch.Generator`.

#include "rushlight/ops/random/generator.h"

#include "rushlight/ops/random/captured.h"
#include "rushlight/python/arguments.h"

namespace rushlight::python {
namespace {

using GeneratorObject = Instance<Ref<Generator>>;

PyTypeObject* generator_type;

Generator& generator_of(PyObject* self) { return *GeneratorObject::of(self); }

/// A negative seed stands for its two's complement.
uint64_t as_seed(PyObject* number) {
  if (PyIndex_Check(number) == 0 || PyBool_Check(number)) {
    fail("manual_seed: the seed must be an int, but got {}", type_name(number));
  }
  const Object seed = Object::own(PyNumber_Index(number));
  int overflow = 0;
  PyLong_AsLongLongAndOverflow(seed.get(), &overflow);
  if (overflow < 0 || cast<int64_t>(seed.attribute("bit_length")().get()) > 64) {
    fail<ValueError>("manual_seed: the seed must fit in 64 bits, but got {}",
                     cast<std::string_view>(Object::own(PyObject_Repr(seed.get())).get()));
  }
  return PyLong_AsUnsignedLongLongMask(seed.get());
}

Object from_seed(uint64_t seed) { return Object::own(PyLong_FromUnsignedLongLong(seed)); }

Object with_state(PyObject* self, const Tensor& state) {
  ops::set_state_here(generator_of(self), state);
  return Object::borrow(self);
}

/// A CUDA generator's state, whose second word is its offset.
Tensor philox_state(PyObject* self) {
  if (generator_of(self).device().is_cpu()) fail("a CPU generator does not use an offset");
  ops::refuse_seeding_in_capture(generator_of(self));
  return generator_of(self).state();
}

uint64_t& offset_in(const Tensor& state) {
  return reinterpret_cast<Generator::Ticket*>(state.data())->offset;
}

Object with_offset(PyObject* self, int64_t offset) {
  const Tensor state = philox_state(self);
  if (offset < 0 || offset % Generator::kOffsetStep != 0) {
    fail("a generator's offset must be a multiple of 4 and at least 0, but got {}", offset);
  }
  offset_in(state) = offset;
  return with_state(self, state);
}

void install(PyObject* module) {
  PyType_Slot slots[] = {constructor("Generator", "device",
                                     [](PyObject* type, std::optional<Device> device) {
                                       return GeneratorObject::make(
                                           reinterpret_cast<PyTypeObject*>(type),
                                           make_ref<Generator>(device.value_or(kCPU)));
                                     }),
                         slot(Py_tp_dealloc, GeneratorObject::destroy),
                         {}};
  generator_type = add_type(module, {"rushlight._C.Generator", sizeof(GeneratorObject), 0,
                                     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots});
  add_properties(generator_type,
                 {property("device", [](PyObject* self) { return generator_of(self).device(); })});
  add_methods(
      generator_type,
      {
          method("manual_seed", "seed",
                 [](PyObject* self, PyObject* seed) {
                   ops::refuse_seeding_in_capture(generator_of(self));
                   generator_of(self).seed(as_seed(seed));
                   return Object::borrow(self);
                 }),
          method("seed", "",
                 [](PyObject* self) {
                   ops::refuse_seeding_in_capture(generator_of(self));
                   return from_seed(generator_of(self).seed());
                 }),
          method("initial_seed", "",
                 [](PyObject* self) { return from_seed(generator_of(self).initial_seed()); }),
          method("get_state", "",
                 [](PyObject* self) { return ops::state_here(generator_of(self)); }),
          method("set_state", "new_state",
                 [](PyObject* self, const Tensor& state) { return with_state(self, state); }),
          method("get_offset", "",
                 [](PyObject* self) { return from_seed(offset_in(philox_state(self))); }),
          method("set_offset", "offset",
                 [](PyObject* self, int64_t offset) { return with_offset(self, offset); }),
          method("clone_state", "",
                 [](PyObject* self) {
                   Ref<Generator> twin = make_ref<Generator>(generator_of(self).device());
                   twin->set_state(generator_of(self).state());
                   return GeneratorObject::make(generator_type, std::move(twin));
                 }),
          // Pickled as PyTorch's: (seed, offset, state), of which the last holds the others too.
          method("__reduce__", "",
                 [](PyObject* self) {
                   const Generator& generator = generator_of(self);
                   return tuple_of(
                       Object::borrow(reinterpret_cast<PyObject*>(Py_TYPE(self))),
                       tuple_of(generator.device()),
                       tuple_of(from_seed(generator.initial_seed()), none(), generator.state()));
                 }),
          method("__setstate__", "",
                 [](PyObject* self, PyObject* pickled) {
                   with_state(self,
                              cast<Tensor>(Object::own(PySequence_GetItem(pickled, 2)).get()));
                 }),
      });
  add_functions(module, {function("default_generator", "device", [](Device device) {
                  return wrap_generator(default_generator(device));
                })});
}

const Part kGenerator{Part::kTypes, install};

}  // namespace

Generator* as_generator(PyObject* object) {
  return PyObject_TypeCheck(object, generator_type) != 0 ? &generator_of(object) : nullptr;
}

Object wrap_generator(Generator& generator) {
  return GeneratorObject::make(generator_type, Ref<Generator>::share(&generator));
}

}  // namespace rushlight::python
