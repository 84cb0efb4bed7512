#include <gtest/gtest.h>

#include "rushlight/autograd/engine.h"
#include "rushlight/autograd/history.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/pointwise/arithmetic.h"

namespace rushlight {
namespace {

Tensor number(double value, Device device = kCPU) {
  return ops::full({}, value, {DType::Float64, device});
}

const Op<Tensor(const Tensor&, double)> kScale{
    "test_scale(Tensor self, float factor=2.5) -> Tensor",
    {.kernel = [](const Tensor& self, double factor) { return self * factor; }}};

const ops::Pointwise kCube{"test_cube(Tensor self) -> Tensor",
                           {.forward = [](ops::Tile x) { return x * x * x; }}};

std::string trace;

const LayerHandler kOuter{Layer::Profiler, [](const Call& call) {
                            trace += format("outer:{} ", call.op.name());
                            return call.proceed();
                          }};
const LayerHandler kInner{Layer::Subclass, [](const Call& call) {
                            trace += format("inner:{} ", call.op.name());
                            return call.proceed();
                          }};

TEST(Schema, ReadsTypesDefaultsAndResults) {
  const Schema schema(
      "pool.indices(Tensor? self, int[2] stride=3, Tensor?[] more, *, float eps=1e-5, "
      "str mode='max') -> (Tensor values, Tensor indices)");
  EXPECT_EQ(schema.name, "pool");
  EXPECT_EQ(schema.overload, "indices");
  ASSERT_EQ(schema.parameters.size(), 5);
  EXPECT_TRUE(schema.parameters[0].optional);
  EXPECT_EQ(to_string(schema.parameters[1].default_value.ints()), "[3, 3]");
  EXPECT_TRUE(schema.parameters[2].optional_items);
  EXPECT_TRUE(schema.parameters[3].keyword_only);
  EXPECT_EQ(schema.parameters[3].default_value.as<double>(), 1e-5);
  EXPECT_EQ(schema.parameters[4].default_value.text(), "max");
  EXPECT_EQ(schema.fields.back(), "indices");
  EXPECT_THROW(Schema("f(Matrix self) -> Tensor"), Error);
}

TEST(Dispatch, TypedBoxedInPlaceAndMetaFormsFollowFromOneDefinition) {
  const Tensor x = number(2);
  EXPECT_EQ(kScale(x).item().to_double(), 5);
  EXPECT_EQ(find_operator("test_scale").call({x, 3}).as<Tensor>().item().to_double(), 6);
  kScale.in_place(x, 4);
  EXPECT_EQ(x.item().to_double(), 8);
  EXPECT_EQ(kScale(number(1, kMeta)).device(), kMeta);
}

TEST(Dispatch, LayersRunOutermostFirst) {
  const Tensor x = number(2);
  x.impl()->layers = bit(Layer::Subclass);
  const ScopedValue<Layers> forcing(thread_state().forced, bit(Layer::Profiler));
  trace.clear();
  kCube(x);
  EXPECT_EQ(trace, "outer:test_cube inner:test_cube ");
}

TEST(Dispatch, AnOverrideServesOnlyItsDevice) {
  static const Op<Tensor(const Tensor&)> op{
      "test_overridden(Tensor self) -> Tensor",
      {.kernel = [](const Tensor& self) { return self + 1; }}};
  op.override_on(DeviceType::Meta, [](const Box*) { return Results(number(-1)); });
  EXPECT_EQ(op(number(1)).item().to_double(), 2);
  EXPECT_EQ(op(number(1, kMeta)).item().to_double(), -1);
}

TEST(Autograd, AFormulaIsDifferentiatedToAnyOrder) {
  const Tensor x = number(2);
  autograd::set_requires_grad(x, true);
  Tensor y = kCube(x);
  for (const double expected : {12, 12, 6}) {
    y = autograd::backward(
        {y}, {Tensor()},
        {.retain_graph = true, .create_graph = true, .inputs = {x}, .accumulate = false})[0];
    EXPECT_EQ(y.item().to_double(), expected);
  }
}

TEST(Autograd, AMissingDerivativeRaisesInsteadOfGivingZero) {
  const Tensor x = number(2);
  autograd::set_requires_grad(x, true);
  try {
    autograd::backward({kScale(x)}, {Tensor()});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), NotImplementedError);
  }
}

}  // namespace
}  // namespace rushlight
