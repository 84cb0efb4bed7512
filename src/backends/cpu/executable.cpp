#include "rushlight/backends/cpu/executable.h"

#include "rushlight/base/blocking.h"
#include "rushlight/ir/interpreter.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::backends::cpu {
namespace {

void raise_if_failed(const std::vector<ir::Assertion>& assertions, const ir::Fault& fault) {
  if (fault.assertion != 0) [[unlikely]] {
    assertions[fault.assertion - 1].raise(fault);
  }
}

class Interpreted final : public runtime::Executable {
 public:
  explicit Interpreted(const ir::Function& function)
      : function_(function), assertions_(ir::assertions(function)) {}

  void launch(const ir::Grid& grid, const ir::Slot* arguments) const override {
    const BlockingScope blocking;
    raise_if_failed(assertions_, ir::interpret(function_, grid, arguments));
  }

 private:
  ir::Function function_;
  std::vector<ir::Assertion> assertions_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load_interpreted(const ir::Function& function) {
  ir::verify(function);
  return std::make_unique<Interpreted>(function);
}

}  // namespace rushlight::backends::cpu
