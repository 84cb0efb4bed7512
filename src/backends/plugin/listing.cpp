#include "rushlight/backends/plugin/listing.h"

#include "rushlight/base/scoped_value.h"
#include "rushlight/ir/attribute_names.h"

namespace rushlight::plugin {
namespace {

int32_t count_of(const auto& items) { return static_cast<int32_t>(items.size()); }

RushlightRegion list_region(Listing& listing, const ir::Region& region) {
  return listing.region(region.arguments, [&] {
    for (const ir::Instruction& op : region.body) {
      Listing::Step step = step_of(op.opcode, op.results, op.operands, op.attributes);
      for (const ir::Region& inner : op.regions)
        step.regions.push_back(list_region(listing, inner));
      listing.append(std::move(step));
    }
    return region.yields;
  });
}

}  // namespace

ir::Value Listing::add_value(const ir::Type& type) {
  const ir::Type& kept = types_.emplace_back(type);
  listed_types_.push_back({info(kept.element).ir_name.data(), int32_t{kept.pointer},
                           count_of(kept.shape), kept.shape.data()});
  return {count_of(types_) - 1};
}

RushlightValues Listing::keep(List<ir::Value> values) {
  std::vector<int32_t>& ids = ids_.emplace_back();
  for (const ir::Value value : values) ids.push_back(value.id);
  return {count_of(ids), ids.data()};
}

void Listing::append(Step step) {
  const Step& kept = steps_.emplace_back(std::move(step));
  open_->push_back({kept.op.data(), kept.kind.data(), keep(kept.results), keep(kept.operands),
                    count_of(kept.attributes), kept.attributes.data(), count_of(kept.regions),
                    kept.regions.data()});
}

RushlightRegion Listing::region(const ir::Values& arguments, FunctionRef<ir::Values()> body) {
  const ScopedValue inside(open_, &bodies_.emplace_back());
  const ir::Values yields = body();
  return {keep(arguments), count_of(*open_), open_->data(), keep(yields)};
}

RushlightKernel Listing::finish(const RushlightRegion& body, int32_t threads,
                                int64_t shared_bytes) {
  return {name_.c_str(), count_of(types_), listed_types_.data(), body, threads, shared_bytes};
}

Listing::Step step_of(ir::Opcode opcode, const ir::Values& results, const ir::Values& operands,
                      IntList attributes) {
  Listing::Step step{name(opcode), results, operands, attributes};
  if (!ir::attribute_name(opcode, 0).empty()) {
    step.kind = ir::attribute_name(opcode, attributes[0]);
    step.attributes = attributes.drop_front();
  }
  return step;
}

RushlightKernel list_tiles(Listing& listing, const ir::Function& function) {
  for (const ir::Type& type : function.types) listing.add_value(type);
  return listing.finish(list_region(listing, function.body));
}

}  // namespace rushlight::plugin
