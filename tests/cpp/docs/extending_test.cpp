// Runs the ops of docs/extending.md. The build adds that page's code to this program.

#include <gtest/gtest.h>

#include "rushlight/rushlight.h"
#include "support/raises.h"

namespace rushlight {
namespace {

using Floats = std::vector<float>;

Floats gradient_of_sum(const Tensor& x, const Tensor& result) {
  autograd::backward({ops::sum(result)}, {Tensor()});
  return to_vector<float>(autograd::grad(x));
}

TEST(Squareplus, HasItsValuesAndItsDerivative) {
  const Tensor x = from_vector<float>({0, 1.5, -1.5}, {3});
  autograd::set_requires_grad(x, true);
  const Tensor y = call("squareplus", x);
  EXPECT_EQ(to_vector<float>(y), (Floats{1, 2, 0.5}));
  const Floats slopes = gradient_of_sum(x, y);
  EXPECT_FLOAT_EQ(slopes[0], 0.5);
  EXPECT_FLOAT_EQ(slopes[1], 0.8F);
  EXPECT_FLOAT_EQ(slopes[2], 0.2F);
}

TEST(MovingSum, HasItsValuesAndItsDerivative) {
  const Tensor x = from_vector<float>({1, 2, 3, 4, 10, 20, 30, 40}, {2, 4});
  autograd::set_requires_grad(x, true);
  const Tensor y = call("moving_sum", x, 3);
  EXPECT_EQ(to_vector<float>(y), (Floats{1, 3, 6, 9, 10, 30, 60, 90}));
  EXPECT_EQ(gradient_of_sum(x, y), (Floats{3, 3, 2, 1, 3, 3, 2, 1}));
}

TEST(MovingSum, ReachesAcrossBlocks) {
  const Floats sums = to_vector<float>(call("moving_sum", call("ones", IntList{1, 600}), 300));
  for (size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], std::min<size_t>(i + 1, 300));
}

TEST(MovingSum, RefusesBadArguments) {
  const Tensor x = from_vector<float>({1, 2}, {1, 2});
  EXPECT_TRUE(test::raises(ValueError, "positive", [&] { call("moving_sum", x, 0); }));
  EXPECT_TRUE(test::raises(RuntimeError, "matrix", [&] { call("moving_sum", ops::sum(x), 1); }));
}

}  // namespace
}  // namespace rushlight
