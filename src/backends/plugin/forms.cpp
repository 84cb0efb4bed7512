#include "rushlight/backends/plugin/forms.h"

#include <bit>

#include "rushlight/backends/plugin/threads.h"
#include "rushlight/base/environment.h"
#include "rushlight/compiler/passes/expand_atomics.h"
#include "rushlight/compiler/passes/expand_math.h"
#include "rushlight/compiler/passes/pipeline.h"
#include "rushlight/compiler/passes/record_faults.h"
#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/compiler/passes/simplify.h"
#include "rushlight/compiler/serial/lower.h"
#include "rushlight/compiler/simt/lower.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::plugin {
namespace {

namespace simt = compiler::simt;

/// Every language for kernels has the C library's functions, and calls keep the code small.
passes::Capabilities with_all_math() {
  return {{passes::kExpandableMath.begin(), passes::kExpandableMath.end()}};
}

ir::Function widen_dots(const ir::Function& function) {
  return passes::rewrite(
      function, [](const ir::Instruction& op, List<ir::Tile> operands) -> std::optional<ir::Tiles> {
        if (op.opcode != ir::Opcode::Dot || !is_narrow_float(operands[0].dtype()))
          return std::nullopt;
        return ir::Tiles{ir::dot(operands[0].to(ir::f32), operands[1].to(ir::f32), operands[2])};
      });
}

ir::Function shown(ir::Function function) {
  if (debugging(Debug::Code)) debug_print(ir::print(function));
  return function;
}

Lowered lower_tiles(Listing& listing, const ir::Function& function) {
  passes::Capabilities native = with_all_math();
  for (int i = 0; i < kDTypeCount; ++i) native.native_widening.push_back(static_cast<DType>(i));
  native.native_narrowing = native.native_widening;
  return {list_tiles(listing, shown(passes::prepare(passes::record_faults(function), native)))};
}

Lowered lower_serial(Listing& listing, const ir::Function& function) {
  const compiler::serial::Kernel serial =
      compiler::serial::lower(passes::simplify(widen_dots(passes::record_faults(function))));
  const ir::Function plain =
      passes::prepare(passes::expand_atomics(serial.function), with_all_math());
  return {list_threads(listing, shown(plain)), serial.scratch_bytes};
}

}  // namespace

simt::Program lower_for_groups(const ir::Function& function, const RushlightDeviceInfo& device) {
  ir::Function plain =
      passes::prepare(passes::expand_atomics(widen_dots(function)), with_all_math());
  const auto most_warps =
      static_cast<int32_t>(std::bit_floor<uint32_t>(device.group_size / simt::kWarpSize));
  plain.options.warps = std::min(plain.options.warps, most_warps);
  plain.options.stages = 1;
  return simt::lower(plain, {.architecture = 0,
                             .shared_bytes = device.shared_bytes,
                             .tensor_maps = false,
                             .runs_ptx = false,
                             .warp_size = std::min(device.warp_size, simt::kWarpSize)});
}

Lowered lower(Listing& listing, const ir::Function& function, const RushlightDeviceInfo& device) {
  ir::verify(function);
  if (device.form == RUSHLIGHT_TILES) return lower_tiles(listing, function);
  if (is_serial(device)) return lower_serial(listing, function);
  const simt::Program program = lower_for_groups(function, device);
  if (debugging(Debug::Code)) debug_print(to_string(program));
  return {list_threads(listing, program)};
}

}  // namespace rushlight::plugin
