#include "rushlight/tensor/schema.h"

#include <charconv>

namespace rushlight {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view text) : text_(text), rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) refuse(token);
  }
  /// Everything before the next of `stops`.
  std::string_view until(std::string_view stops) {
    skip_spaces();
    const std::string_view word = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(word.size());
    return word;
  }
  std::string_view word() { return until(" .,()[]?="); }

  template <class Number>
  Number number(std::string_view digits) const {
    Number value{};
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, value).ptr != end) refuse("a number");
    return value;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("schema '{}': expected {} before '{}'", text_, expected, rest_);
  }

 private:
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  std::string_view text_;
  std::string_view rest_;
};

ParameterType read_type_name(Reader& reader) {
  using enum ParameterType;
  constexpr std::pair<std::string_view, ParameterType> kTypes[] = {{"Tensor", Tensor},
                                                                   {"Operand", Operand},
                                                                   {"Scalar", Scalar},
                                                                   {"int", Int},
                                                                   {"float", Float},
                                                                   {"bool", Bool},
                                                                   {"str", Text},
                                                                   {"ScalarType", DType},
                                                                   {"Device", Device},
                                                                   {"MemoryFormat", MemoryFormat},
                                                                   {"Generator", Generator},
                                                                   {"TensorOptions", Options}};
  const std::string_view word = reader.word();
  for (const auto& [name, type] : kTypes) {
    if (name == word) return type;
  }
  reader.refuse("a type");
}

void read_default(Reader& reader, Parameter& parameter) {
  parameter.has_default = true;
  if (reader.accept("None")) return;
  Box& value = parameter.default_value;
  if (parameter.type == ParameterType::IntList) {
    std::vector<int64_t>& items = parameter.default_items;
    if (reader.accept("[")) {
      while (!reader.accept("]")) {
        items.push_back(reader.number<int64_t>(reader.until(",]")));
        reader.accept(",");
      }
    } else {
      items.assign(parameter.repeat, reader.number<int64_t>(reader.until(",)")));
    }
    value = IntList(items);  // A vector's elements stay put when it moves.
    return;
  }
  const std::string_view word = reader.until(",)");
  if (parameter.type == ParameterType::Text) {
    value = word.substr(1, word.size() - 2);
  } else if (word == "contiguous_format") {
    value = MemoryFormat::Contiguous;
  } else if (word == "True" || word == "False") {
    value = word == "True";
  } else if (word.find_first_of(".e") != std::string_view::npos) {
    value = reader.number<double>(word);
  } else {
    value = reader.number<int64_t>(word);
  }
}

Parameter read_parameter(Reader& reader) {
  Parameter parameter{.type = read_type_name(reader)};
  reader.accept("(a)");
  parameter.optional_items = reader.accept("?[]");
  if (parameter.optional_items || reader.accept("[")) {
    const bool tensors = parameter.type == ParameterType::Tensor;
    if (!tensors && parameter.type != ParameterType::Int) reader.refuse("a list of int or Tensor");
    parameter.type = tensors ? ParameterType::TensorList : ParameterType::IntList;
    if (!parameter.optional_items && !reader.accept("]")) {
      parameter.repeat = reader.number<uint8_t>(reader.until("]"));
      reader.expect("]");
    }
  }
  parameter.optional = reader.accept("?");
  parameter.name = reader.word();
  if (reader.accept("=")) read_default(reader, parameter);
  parameter.has_default |= parameter.type == ParameterType::Options;
  return parameter;
}

void read_results(Reader& reader, Schema& schema) {
  if (reader.accept("(")) {
    schema.returns = Schema::Returns::Tuple;
    while (!reader.accept(")")) {
      reader.expect("Tensor");
      if (const std::string_view field = reader.word(); !field.empty()) {
        schema.fields.push_back(field);
      }
      reader.accept(",");
    }
  } else if (reader.accept("Tensor")) {
    schema.is_view = reader.accept("(a)");
    if (reader.accept("[]")) schema.returns = Schema::Returns::List;
  } else {
    read_type_name(reader);
    schema.returns = Schema::Returns::Number;
  }
}

}  // namespace

Schema::Schema(std::string_view text) : text(text) {
  Reader reader(text);
  name = reader.word();
  if (reader.accept(".")) overload = reader.word();
  reader.expect("(");
  bool keyword_only = false;
  while (!reader.accept(")")) {
    if (reader.accept("*")) {
      keyword_only = true;
    } else {
      Parameter& parameter = parameters.emplace_back(read_parameter(reader));
      parameter.keyword_only = keyword_only || parameter.type == ParameterType::Options;
    }
    reader.accept(",");
  }
  reader.expect("->");
  read_results(reader, *this);
}

}  // namespace rushlight
