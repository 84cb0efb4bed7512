#pragma once

#include <deque>

#include "rushlight/backend.h"
#include "rushlight/ir/function.h"

namespace rushlight::plugin {

/// Builds a RushlightKernel, and owns all that it points to.
class Listing {
 public:
  explicit Listing(std::string name) : name_(std::move(name)) {}
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;

  ir::Value add_value(const ir::Type& type);
  /// The reference lasts as long as the listing.
  const ir::Type& type(ir::Value value) const { return types_[value.id]; }

  struct Step {
    std::string_view op;  ///< This and `kind` must be literals.
    ir::Values results;
    ir::Values operands;
    SmallVector<int64_t, 2> attributes;
    std::vector<RushlightRegion> regions;
    std::string_view kind = "";
  };
  void append(Step step);
  /// A region of the steps that `body` appends, which yields what `body` gives.
  RushlightRegion region(const ir::Values& arguments, FunctionRef<ir::Values()> body);

  RushlightKernel finish(const RushlightRegion& body, int32_t threads = 1,
                         int64_t shared_bytes = 0);

 private:
  RushlightValues keep(List<ir::Value> values);

  std::string name_;
  std::deque<ir::Type> types_;
  std::vector<RushlightType> listed_types_;
  std::deque<Step> steps_;
  std::deque<std::vector<int32_t>> ids_;
  std::deque<std::vector<RushlightInstruction>> bodies_;
  std::vector<RushlightInstruction>* open_ = nullptr;
};

/// The step for an instruction, with a name in place of an attribute that is one of our
/// enumerators.
Listing::Step step_of(ir::Opcode opcode, const ir::Values& results, const ir::Values& operands,
                      IntList attributes);

/// The form RUSHLIGHT_TILES, into an empty listing.
RushlightKernel list_tiles(Listing& listing, const ir::Function& function);

}  // namespace rushlight::plugin
