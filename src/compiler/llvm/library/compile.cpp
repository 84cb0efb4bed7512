// The only file that includes LLVM. Passes are created one by one, with the legacy pass manager
// that code generation needs anyway, because PassBuilder would link in every pass there is.

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/InitializePasses.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/Scalar.h>

#include <stdexcept>

#include "rushlight/compiler/llvm/library/interface.h"

namespace llvm {
// NVPTX's headers are not installed.
FunctionPass* createNVVMReflectPass(unsigned architecture);
}  // namespace llvm

namespace {

/// Thrown from inside LLVM in place of its call to `exit`.
struct FatalError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void initialize() {
  // A build has the code generator of its own architecture alone.
#if defined(__aarch64__)
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
#else
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  // In LLVM 19 this pass fails on a masked load that has become a plain one.
  if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup("x86-disable-avoid-SFB"))
    option->addOccurrence(0, option->ArgStr, "true");
#endif
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  llvm::initializeTargetLibraryInfoWrapperPassPass(*llvm::PassRegistry::getPassRegistry());
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { throw FatalError(reason); });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
}

class Compilation {
 public:
  explicit Compilation(const RushlightLlvmJob& job) : job_(job) {
    context_.setDiagnosticHandlerCallBack(record_diagnostic, this);
  }

  llvm::StringRef run() {
    create_machine();
    parse();
    if (*job_.bitcode_path != '\0') link_bitcode();
    run_passes();
    if (!errors_.empty()) throw std::runtime_error(errors_);
    return output_;
  }

 private:
  static void record_diagnostic(const llvm::DiagnosticInfo* diagnostic, void* self) {
    if (diagnostic->getSeverity() != llvm::DS_Error) return;
    llvm::raw_string_ostream stream(static_cast<Compilation*>(self)->errors_);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    diagnostic->print(printer);
  }

  void create_machine() {
    std::string problem;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(job_.triple, problem);
    if (target == nullptr) throw std::runtime_error(problem);
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
    machine_.reset(target->createTargetMachine(job_.triple, job_.processor, job_.features, options,
                                               llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                               static_cast<llvm::CodeGenOptLevel>(job_.effort)));
  }

  void adopt(llvm::Module& module) const {
    module.setTargetTriple(job_.triple);
    module.setDataLayout(machine_->createDataLayout());
  }

  void parse() {
    std::string problem;
    llvm::raw_string_ostream stream(problem);
    llvm::SMDiagnostic diagnostic;
    module_ = std::make_unique<llvm::Module>("kernel", context_);
    adopt(*module_);
    if (llvm::parseAssemblyInto({job_.text, "kernel"}, module_.get(), nullptr, diagnostic)) {
      diagnostic.print(nullptr, stream, false);
      throw std::runtime_error(problem);
    }
    if (llvm::verifyModule(*module_, &stream)) throw std::runtime_error(problem);
  }

  void link_bitcode() {
    auto file = llvm::MemoryBuffer::getFile(job_.bitcode_path, false, false);
    if (!file) throw std::runtime_error(job_.bitcode_path + (": " + file.getError().message()));
    auto library = llvm::getOwningLazyBitcodeModule(std::move(*file), context_);
    if (!library) {
      throw std::runtime_error(job_.bitcode_path + (": " + llvm::toString(library.takeError())));
    }
    adopt(**library);
    if (llvm::Linker::linkModules(*module_, std::move(*library), llvm::Linker::LinkOnlyNeeded,
                                  make_internal)) {
      throw std::runtime_error(errors_);
    }
  }

  static void make_internal(llvm::Module& module, const llvm::StringSet<>& linked) {
    for (llvm::GlobalValue& global : module.global_values()) {
      if (global.isDeclaration() || !linked.contains(global.getName())) continue;
      global.setLinkage(llvm::GlobalValue::InternalLinkage);
      auto* function = llvm::dyn_cast<llvm::Function>(&global);
      if (function != nullptr && !function->hasFnAttribute(llvm::Attribute::NoInline)) {
        function->addFnAttr(llvm::Attribute::AlwaysInline);
      }
    }
  }

  llvm::Pass* create_pass(llvm::StringRef name) const {
    if (name == "inline") return llvm::createAlwaysInlinerLegacyPass(false);
    if (name == "sroa") return llvm::createSROAPass();
    if (name == "early-cse") return llvm::createEarlyCSEPass();
    if (name == "instsimplify") return llvm::createInstSimplifyLegacyPass();
    if (name == "simplifycfg") return llvm::createCFGSimplificationPass();
    if (name == "licm") return llvm::createLICMPass();
    if (name == "dce") return llvm::createDeadCodeEliminationPass();
    if (name == "nvvm-reflect") {
      unsigned architecture = 0;
      llvm::StringRef(job_.processor).substr(3).consumeInteger(10, architecture);
      return llvm::createNVVMReflectPass(architecture);
    }
    throw std::runtime_error("there is no pass named " + name.str());
  }

  void run_passes() {
    // No C library is assumed, so that no pass invents a call to it.
    llvm::TargetLibraryInfoImpl library(machine_->getTargetTriple());
    library.disableAllFunctions();
    passes_.add(new llvm::TargetLibraryInfoWrapperPass(library));
    passes_.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
    llvm::SmallVector<llvm::StringRef> names;
    llvm::StringRef(job_.passes).split(names, ',', -1, false);
    for (const llvm::StringRef name : names) passes_.add(create_pass(name));

    const bool wants_text = job_.output == 2;
    const auto kind =
        job_.output == 0 ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
    if (!wants_text && machine_->addPassesToEmitFile(passes_, stream_, nullptr, kind)) {
      throw std::runtime_error("the target cannot write this kind of file");
    }
    passes_.run(*module_);
    if (wants_text) module_->print(stream_, nullptr);
  }

  const RushlightLlvmJob& job_;
  std::string errors_;
  llvm::SmallString<0> output_;
  llvm::raw_svector_ostream stream_{output_};
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  std::unique_ptr<llvm::Module> module_;
  llvm::legacy::PassManager passes_;
};

}  // namespace

bool rushlight_llvm_compile(const RushlightLlvmJob* job, RushlightLlvmSink sink, void* context) {
  [[maybe_unused]] static const bool initialized = (initialize(), true);
  std::unique_ptr<Compilation> compilation;
  try {
    compilation = std::make_unique<Compilation>(*job);
    const llvm::StringRef output = compilation->run();
    sink(context, output.data(), output.size());
    return true;
  } catch (const std::exception& error) {
    // LLVM ran no destructors on the way out, so its objects are not safe to destroy.
    const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    if (lacks_memory || dynamic_cast<const FatalError*>(&error) != nullptr) {
      std::ignore = compilation.release();
    }
    const llvm::StringRef message = lacks_memory ? kRushlightLlvmOutOfMemory : error.what();
    sink(context, message.data(), message.size());
    return false;
  }
}
