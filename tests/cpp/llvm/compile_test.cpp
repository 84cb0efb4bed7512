#include "rushlight/compiler/llvm/compile.h"

#include <gtest/gtest.h>

#include <thread>

#include "rushlight/compiler/llvm/elementwise.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#include <sanitizer/lsan_interface.h>
#define CHECKS_LEAKS
#endif
#endif

namespace rushlight::compiler::llvm {
namespace {

const Target kX86{.triple = "x86_64-unknown-linux-gnu", .processor = "x86-64-v3"};
const Target kPtx{.triple = "nvptx64-nvidia-cuda", .processor = "sm_80", .features = "+ptx80"};

std::string doubling(int64_t lanes) {
  Writer writer;
  const Value pointer{{"ptr"}, "%p"};
  writer.begin_function("void @twice(ptr %p)");
  const Value x = writer.load(register_type(DType::Float32, lanes), pointer, 4);
  const Value factor = constant(DType::Float32, encode_float(2.5, DType::Float32), lanes);
  writer.store(arithmetic(writer, ir::Opcode::Mul, DType::Float32, {x, factor}), pointer, 4);
  writer.statement("ret void");
  writer.end_function();
  return writer.text();
}

std::string error_of(const std::string& text, const Target& target) {
  try {
    compile(text, target, Output::Assembly);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

TEST(Llvm, WritesObjectsAssemblyAndPtx) {
  EXPECT_EQ(compile(doubling(8), kX86, Output::Object).substr(1, 3), "ELF");
  EXPECT_PRED2(has, compile(doubling(8), kX86, Output::Assembly), "vmulps");
  EXPECT_PRED2(has, compile(doubling(0), kPtx, Output::Assembly), "mul.rn.f32");
}

TEST(Llvm, RunsEveryPass) {
  Target target = kPtx;
  target.passes = "inline,nvvm-reflect,sroa,early-cse,instsimplify,simplifycfg,licm,dce";
  const std::string text = "define i32 @f(i32 %x) {\n %y = sub i32 %x, %x\n ret i32 %y\n}";
  EXPECT_PRED2(has, compile(text, target, Output::Text), "ret i32 0");
}

TEST(Llvm, TurnsErrorsIntoExceptions) {
  EXPECT_PRED2(has, error_of("define nonsense", kX86), "expected type");
  Target missing = kPtx;
  missing.bitcode_path = "/nonexistent/libdevice.bc";
  EXPECT_PRED2(has, error_of(doubling(0), missing), "libdevice.bc");
  EXPECT_EQ(error_of(doubling(8), kX86), "");
}

TEST(Llvm, StoresAMaskedLoadWhoseUpperHalfIsOff) {
  const std::string text = R"(
    declare <8 x i64> @llvm.masked.load.v8i64.p0(ptr, i32, <8 x i1>, <8 x i64>)
    define void @f(i1 %on, ptr %from, ptr %to) {
      br label %loop
    loop:
      %first = insertelement <8 x i1> zeroinitializer, i1 %on, i64 0
      %all = shufflevector <8 x i1> %first, <8 x i1> zeroinitializer, <8 x i32> zeroinitializer
      %mask = and <8 x i1> %all, <i1 1, i1 1, i1 1, i1 1, i1 0, i1 0, i1 0, i1 0>
      %x = call <8 x i64> @llvm.masked.load.v8i64.p0(ptr %from, i32 1, <8 x i1> %mask,
                                                     <8 x i64> zeroinitializer)
      store <8 x i64> %x, ptr %to, align 1
      br label %loop
    })";
  EXPECT_EQ(error_of(text, kX86), "");
}

TEST(Llvm, SurvivesAFatalError) {
#ifdef CHECKS_LEAKS
  // LLVM has no clean-up code, so what it holds at that moment is lost.
  const __lsan::ScopedDisabler leaks_are_expected;
#endif
  // LLVM would exit on this: x86 has no such instruction.
  const std::string foreign =
      "declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n"
      "define i32 @f() {\n %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n ret i32 %x\n}";
  EXPECT_PRED2(has, error_of(foreign, kX86), "Cannot select");
  EXPECT_EQ(error_of(doubling(8), kX86), "");
}

TEST(Llvm, CompilesOnSeveralThreads) {
  std::string objects[4];
  std::vector<std::thread> threads;
  for (std::string& object : objects) {
    threads.emplace_back([&] { object = compile(doubling(8), kX86, Output::Object); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::string& object : objects) EXPECT_EQ(object, objects[0]);
}

}  // namespace
}  // namespace rushlight::compiler::llvm
