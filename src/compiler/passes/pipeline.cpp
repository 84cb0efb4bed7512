#include "rushlight/compiler/passes/pipeline.h"

#include <algorithm>

#include "rushlight/compiler/passes/close_inductions.h"
#include "rushlight/compiler/passes/expand_conversions.h"
#include "rushlight/compiler/passes/expand_math.h"
#include "rushlight/compiler/passes/fuse_accumulators.h"
#include "rushlight/compiler/passes/raise_block_access.h"
#include "rushlight/compiler/passes/simplify.h"
#include "rushlight/compiler/passes/widen_narrow_floats.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::passes {
namespace {

std::vector<DType> narrow_floats() {
  std::vector<DType> found;
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (is_narrow_float(dtype)) found.push_back(dtype);
  }
  return found;
}

template <class All, class T>
std::vector<T> without(const All& all, const std::vector<T>& native) {
  std::vector<T> rest(all.begin(), all.end());
  for (const T& item : native) std::erase(rest, item);
  return rest;
}

}  // namespace

ir::Function prepare(ir::Function function, const Capabilities& capabilities) {
  ir::verify(function);
  // Simplifying first cancels conversions while they can still be recognised.
  function = simplify(widen_narrow_floats(function));
  function = raise_block_access(close_inductions(fuse_accumulators(std::move(function))));
  function = expand_math(function, without(kExpandableMath, capabilities.native_math));
  function = expand_conversions(function, without(narrow_floats(), capabilities.native_widening),
                                without(narrow_floats(), capabilities.native_narrowing));
  return simplify(std::move(function));
}

}  // namespace rushlight::passes
