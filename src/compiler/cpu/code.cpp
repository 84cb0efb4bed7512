#include "rushlight/compiler/cpu/code.h"

#include <algorithm>
#include <numeric>

namespace rushlight::compiler::cpu {

using llvm::int32;

namespace {

/// LLVM 19 splits an access that is wider than an AVX2 register. If it then finds that the mask of
/// a part is all false, it may make that part unconditional. So it must not see into such a mask.
Value guarded(Code& code, Element element, const Value& mask) {
  const int64_t lanes = mask.type.lanes;
  const int64_t room = code.target().vector_bytes;
  if (code.target().level != Level::Avx2 || !mask.name.starts_with('%') || element.bytes() < 4 ||
      lanes * element.bytes() <= room) {
    return mask;
  }
  const Type words = llvm::integer_type(8 * room / lanes, lanes);
  const Value hidden = code.emit(words, R"(call {} asm "", "=x,0"({}) nounwind memory(none))",
                                 words, code.cast("sext", mask, words));
  return code.compare("icmp slt", hidden, llvm::zero(words));
}

}  // namespace

int64_t Code::lanes_for(int64_t size) const {
  return std::min(target_.vector_bytes / 4, next_power_of_2(size));
}

void Code::when(const Flag& condition, FunctionRef<void()> then) {
  if (condition.is(true)) {
    then();
  } else if (!condition.is(false)) {
    Writer::when(condition.value(), then);
  }
}

Values Code::choose(const Flag& condition, FunctionRef<Values()> then,
                    FunctionRef<Values()> otherwise) {
  if (condition.is(true)) return then();
  return condition.is(false) ? otherwise() : Writer::choose(condition.value(), then, otherwise);
}

Values Code::advance(Index& counter, const Index& end, int64_t step, const Values& carried,
                     LoopBody body) {
  const Flag enters = counter < end;
  if (enters.is(false)) return carried;
  if (enters.is(true) && (end <= counter + step).is(true)) {
    const Index only = std::exchange(counter, counter + step);
    return body(only, carried);
  }
  // Tested at the bottom, which is the form that LLVM's loop passes and code generator want.
  Values state = carried;
  state.push_back(counter.value());
  const auto run = [&] {
    const llvm::Label before = current_block();
    const llvm::Label head = new_label();
    jump(head);
    begin_block(head);
    std::vector<llvm::Phi> phis;
    Values current;
    for (const Value& initial : state) {
      phis.push_back(phi(initial.type));
      add_incoming(phis.back(), initial, before);
      current.push_back(phis.back().value);
    }
    const Index at = index(current.back());
    current.pop_back();
    Values next = body(at, current);
    next.push_back(binary("add nsw", at.value(), llvm::int64(step)));
    for (size_t i = 0; i < phis.size(); ++i) add_incoming(phis[i], next[i], current_block());
    const llvm::Label after = new_label();
    branch((index(next.back()) < end).value(), head, after);
    begin_block(after);
    return next;
  };
  Values results = choose(enters, run, [&] { return state; });
  counter = counter.known() && end.known() ? counter + ceil_to(end - counter, step)
                                           : index(results.back());
  results.pop_back();
  return results;
}

Values Code::loop(const Interval& range, int64_t step, const Values& carried, LoopBody body) {
  Index counter = range.begin;
  return advance(counter, range.end, step, carried, body);
}

void Code::loop(const Interval& range, int64_t step, FunctionRef<void(const Index&)> body) {
  loop(range, step, {}, [&](const Index& counter, const Values&) {
    body(counter);
    return Values{};
  });
}

Values Code::nest(List<Interval> box, const Values& carried,
                  FunctionRef<Values(const Indices&, const Values&)> body) {
  if (box.empty()) return body({}, carried);
  return nest(box.drop_back(), carried, [&](const Indices& outer, const Values& before) {
    return loop(box.back(), 1, before, [&](const Index& counter, const Values& current) {
      Indices position = outer;
      position.push_back(counter);
      return body(position, current);
    });
  });
}

Value Code::iota(const Type& type, const Index& first) {
  Shape lanes(type.lanes);
  std::iota(lanes.begin(), lanes.end(), 0);
  const Value steps = llvm::integers(type.element, lanes);
  if (first.is(0)) return steps;
  return binary("add", splat(cast("trunc", first.value(), {type.element}), type.lanes), steps);
}

Value Code::lanes_in(const Interval& range, const Index& first, int64_t lanes) {
  if (((range.begin <= first) & (first + lanes <= range.end)).is(true)) return {};
  const Index length = range.begin.is(0) ? range.end : max(range.end - range.begin, 0);
  const Value offsets = iota({"i32", lanes}, first - range.begin);
  const Value limit = splat(cast("trunc", length.value(), {"i32"}), lanes);
  return compare(range.begin.is(0) ? "icmp slt" : "icmp ult", offsets, limit);
}

Value Code::both(const Value& outer, const Value& inner) {
  if (!outer || !inner) return outer ? outer : inner;
  return select(outer, inner, llvm::zero(inner.type));
}

Flag Code::any(const Value& mask) {
  const Value frozen = emit(mask.type, "freeze {}", mask);
  const Value bits = cast("bitcast", frozen, llvm::integer_type(mask.type.lanes));
  return flag(compare("icmp ne", bits, llvm::zero(bits.type)));
}

Value Code::address(Element element, const Value& pointer, const Index& count) {
  return offset(element.in_memory(), pointer, count.value());
}

Value Code::read(Element element, const Value& pointer, int64_t lanes, const Value& mask,
                 const Value& other) {
  if (lanes == 0 && mask) {
    return choose(
        flag(mask), [&] { return Values{read(element, pointer, 0)}; },
        [&] { return Values{other}; })[0];
  }
  const Type type = element.in_memory(lanes);
  const bool gathers = pointer.type.lanes != 0;
  Value value;
  if (mask || gathers) {
    const std::string name = format("llvm.masked.{}.{}.{}", gathers ? "gather" : "load",
                                    mangled(type), mangled(pointer.type));
    value = call(type, name,
                 {pointer, int32(gathers ? element.bytes() : 1),
                  mask ? guarded(*this, element, mask) : llvm::integer({"i1", lanes}, 1),
                  other ? cast("zext", other, type) : llvm::zero(type)});
  } else {
    value = load(type, pointer, 1);
  }
  return type == element.in_register(lanes) ? value : compare("icmp ne", value, llvm::zero(type));
}

void Code::write(Element element, const Value& value, const Value& pointer, const Value& mask) {
  const int64_t lanes = value.type.lanes;
  if (lanes == 0 && mask) return when(flag(mask), [&] { write(element, value, pointer); });
  const Value stored = cast("zext", value, element.in_memory(lanes));
  const bool scatters = pointer.type.lanes != 0;
  if (!mask && !scatters) return store(stored, pointer, 1);
  const std::string name = format("llvm.masked.{}.{}.{}", scatters ? "scatter" : "store",
                                  mangled(stored.type), mangled(pointer.type));
  call({"void"}, name,
       {stored, pointer, int32(scatters ? element.bytes() : 1),
        mask ? guarded(*this, element, mask) : llvm::integer({"i1", lanes}, 1)});
}

Value Code::compare_exchange(const Value& pointer, const Value& expected, const Value& value) {
  const Value outcome = emit({format("{{ {}, i1 }}", value.type)},
                             "cmpxchg {}, {}, {} seq_cst seq_cst", pointer, expected, value);
  return emit(value.type, "extractvalue {}, 0", outcome);
}

void Code::prefetch(const Value& pointer, int level) {
  call({"void"}, "llvm.prefetch.p0", {pointer, int32(0), int32(4 - level), int32(1)});
}

}  // namespace rushlight::compiler::cpu
