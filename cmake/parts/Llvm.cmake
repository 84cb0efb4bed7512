# librushlight_llvm.so: the parts of LLVM that we use, linked statically behind one C function.
# LLVM's own CMake package is avoided because it needs libraries that we never link.
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config)
set(host_generator x86codegen)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(host_generator aarch64codegen)
endif()
if(LLVM_CONFIG)
  function(rushlight_ask_llvm variable)
    execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer ERROR_QUIET
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    separate_arguments(answer UNIX_COMMAND "${answer}")
    set(${variable} ${answer} PARENT_SCOPE)
  endfunction()
  rushlight_ask_llvm(llvm_version --version)
  rushlight_ask_llvm(llvm_headers --includedir)
  rushlight_ask_llvm(llvm_archives --link-static --libfiles
                     ${host_generator} nvptxcodegen asmparser bitreader linker ipo)
endif()
if(NOT llvm_version MATCHES "^19\\." OR NOT llvm_archives
   OR NOT EXISTS "${llvm_headers}/llvm/IR/Module.h")
  unset(LLVM_CONFIG CACHE)
  message(FATAL_ERROR "LLVM 19 with its static libraries is missing. "
                      "On Debian or Ubuntu: apt install llvm-19-dev")
endif()

set(llvm_folder ${PROJECT_SOURCE_DIR}/src/compiler/llvm/library)
add_library(rushlight_llvm MODULE ${llvm_folder}/compile.cpp ${llvm_folder}/absent.cpp)
target_include_directories(rushlight_llvm PRIVATE ${PROJECT_BINARY_DIR}/include)
target_include_directories(rushlight_llvm SYSTEM PRIVATE ${llvm_headers})
target_compile_options(rushlight_llvm PRIVATE -O1 -fvisibility=hidden)
if(RUSHLIGHT_SANITIZE)
  # LLVM's headers poison memory that its uninstrumented archives go on to use.
  target_compile_options(rushlight_llvm PRIVATE -fno-sanitize=all)
endif()
target_link_libraries(rushlight_llvm PRIVATE ${llvm_archives} ${CMAKE_DL_LIBS} pthread)
target_link_options(rushlight_llvm PRIVATE
  LINKER:--version-script=${llvm_folder}/exports.map ${RUSHLIGHT_NO_UNDEFINED} LINKER:--strip-all)
add_dependencies(rushlight rushlight_llvm)
