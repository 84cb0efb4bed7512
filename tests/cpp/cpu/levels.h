#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "rushlight/backends/cpu/backend.h"
#include "rushlight/backends/cpu/host.h"
#include "rushlight/base/environment.h"

namespace rushlight::test {

/// Runs each test once for every instruction set that the host has, without the kernel cache.
class AtEachLevel : public testing::TestWithParam<compiler::cpu::Level> {
 public:
  static auto levels() {
    std::vector<compiler::cpu::Level> found;
    for (const compiler::cpu::Target& target : compiler::cpu::kTargets) {
      if (compiler::cpu::target(backends::cpu::host_level()).has(target.level))
        found.push_back(target.level);
    }
    return testing::ValuesIn(found);
  }

  static std::string name(const testing::TestParamInfo<compiler::cpu::Level>& level) {
    std::string text(compiler::cpu::target(level.param).name);
    std::erase(text, '-');
    return text;
  }

 protected:
  static void SetUpTestSuite() { setenv("RUSHLIGHT_CACHE_LIMIT_MB", "0", 1); }
  runtime::Backend& backend() { return *backend_; }

  /// Each level gets seeds of its own. FUZZ_FIRST and FUZZ_COUNT ask for a longer search.
  static std::vector<int64_t> seeds(int64_t usual_count) {
    std::vector<int64_t> all(environment_count("FUZZ_COUNT").value_or(usual_count));
    std::iota(all.begin(), all.end(),
              environment_count("FUZZ_FIRST").value_or(100 * static_cast<int>(GetParam())));
    return all;
  }

 private:
  std::unique_ptr<runtime::Backend> backend_ = backends::cpu::make_backend(GetParam());
};

}  // namespace rushlight::test
