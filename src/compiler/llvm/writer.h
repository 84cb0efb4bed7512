#pragma once

// Writes LLVM's text form, so that the lowerings need none of LLVM's headers.

#include <string>
#include <string_view>
#include <vector>

#include "rushlight/base/dtype.h"
#include "rushlight/base/error.h"
#include "rushlight/base/function_ref.h"

namespace rushlight::compiler::llvm {

struct Type {
  std::string element;  ///< Any LLVM type: "float", "ptr addrspace(3)", "{ i32, i32 }".
  int64_t lanes = 0;    ///< 0 for a scalar.

  Type with_lanes(int64_t count) const { return {element, count}; }
  Type with_element(std::string other) const { return {std::move(other), lanes}; }
  friend bool operator==(const Type&, const Type&) = default;
};

/// "float", "<8 x float>"
std::string to_string(const Type& type);
/// The type as it appears in the name of an intrinsic: "f32", "v8f32", "p0".
std::string mangled(const Type& type);
Type integer_type(int64_t bits, int64_t lanes = 0);
/// How a register holds `dtype`. Bool is i1, and a narrow float is an integer of its width.
Type register_type(DType dtype, int64_t lanes = 0);
/// How memory holds `dtype`: as a register does, except that bool is i8.
Type memory_type(DType dtype, int64_t lanes = 0);

struct Value {
  Type type;
  std::string name;  ///< "%7", or a constant.

  explicit operator bool() const { return !name.empty(); }
  friend bool operator==(const Value&, const Value&) = default;
};

using Values = std::vector<Value>;

/// The value with its type, as an operand list has it: "float %7".
std::string to_string(const Value& value);
/// Every lane of an integer type holds `value`.
Value integer(const Type& type, int64_t value);
inline Value int32(int64_t value) { return integer({"i32"}, value); }
inline Value int64(int64_t value) { return integer({"i64"}, value); }
/// Every lane holds the value of `dtype` that has these bits.
Value constant(DType dtype, uint64_t bits, int64_t lanes = 0);
/// A vector of integers; a negative one is poison if `element` is "i32", as shuffles want.
Value integers(std::string element, List<int64_t> values);
inline Value zero(const Type& type) { return {type, "zeroinitializer"}; }
inline Value poison(const Type& type) { return {type, "poison"}; }

struct Label {
  int id = 0;
};

/// "label %b3"
std::string to_string(Label label);

struct Phi {
  Value value;
  size_t line = 0;
};

/// Writes one module, a function at a time.
class Writer {
 public:
  /// `header` is what stands between "define" and the body: "void @kernel(ptr %arguments)".
  void begin_function(std::string_view header);
  void end_function();
  /// Adds a line outside any function, unless it is there already.
  void declare(const std::string& line);
  std::string text() const;

  /// Appends an instruction with a result: `emit(a.type, "add {}, {}", a, b.name)`.
  template <class... Args>
  Value emit(const Type& type, std::string_view pattern, const Args&... args) {
    return define(type, rushlight::format(pattern, args...));
  }
  /// Appends an instruction without a result.
  template <class... Args>
  void statement(std::string_view pattern, const Args&... args) {
    lines_.push_back(rushlight::format(pattern, args...));
  }

  /// "add", "fmul", "xor" and so on.
  Value binary(std::string_view operation, const Value& a, const Value& b);
  /// "icmp slt", "fcmp oeq" and so on.
  Value compare(std::string_view predicate, const Value& a, const Value& b);
  /// "zext", "bitcast" and so on. Does nothing if `value` has that type already.
  Value cast(std::string_view operation, const Value& value, const Type& to);
  Value select(const Value& condition, const Value& if_true, const Value& if_false);
  /// Declares the function too. A "void" call gives an empty value.
  Value call(const Type& result, std::string_view function, List<Value> arguments,
             std::string_view attributes = "");
  /// Calls an intrinsic overloaded on its first argument's type, which it returns: "sqrt".
  Value intrinsic(std::string_view name, List<Value> arguments);

  /// `pointer` moved by `count` values of the scalar type `element`. Either may be a vector.
  Value offset(const Type& element, const Value& pointer, const Value& count);
  Value load(const Type& type, const Value& pointer, int64_t alignment);
  void store(const Value& value, const Value& pointer, int64_t alignment);
  /// Stack space in the function's entry block.
  Value allocate(const Type& type, int64_t count = 1);

  Value splat(const Value& scalar, int64_t lanes);
  Value extract(const Value& vector, const Value& lane);
  Value insert(const Value& vector, const Value& scalar, const Value& lane);
  /// Lanes of `a` followed by `b`; -1 picks none.
  Value shuffle(const Value& a, const Value& b, List<int64_t> lanes);

  Label new_label() { return {++labels_}; }
  /// Starts a block. The one before must have ended.
  void begin_block(Label label);
  Label current_block() const { return block_; }
  void jump(Label to);
  void branch(const Value& condition, Label if_true, Label if_false);
  /// Must come first in its block.
  Phi phi(const Type& type);
  void add_incoming(const Phi& phi, const Value& value, Label from);

  void when(const Value& condition, FunctionRef<void()> then);
  /// Gives the values of the side that ran.
  Values choose(const Value& condition, FunctionRef<Values()> then,
                FunctionRef<Values()> otherwise);
  /// Replaces `carried` by `body(carried)` while `condition(carried)`, and gives its last values.
  Values repeat_while(const Values& carried, FunctionRef<Value(const Values&)> condition,
                      FunctionRef<Values(const Values&)> body);

 private:
  Value define(const Type& type, std::string_view instruction);

  std::vector<std::string> declarations_;
  std::string functions_;
  std::vector<std::string> lines_;  ///< Of the open function. The first holds its entry.
  Label block_;
  int values_ = 0;
  int labels_ = 0;
};

}  // namespace rushlight::compiler::llvm
