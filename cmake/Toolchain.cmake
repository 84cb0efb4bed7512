# Compiler and linker settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

# All libraries lie side by side, in the build folder as in the wheel.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN")

add_compile_options(
  -Wall -Wextra -Wno-missing-field-initializers
  -ffp-contract=off # The interpreter must round every operation.
  -fno-semantic-interposition -fno-plt -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)

set(RUSHLIGHT_SANITIZE "" CACHE STRING "The sanitizers to build with: address or thread")
if(RUSHLIGHT_SANITIZE)
  set(sanitizers ${RUSHLIGHT_SANITIZE})
  if(RUSHLIGHT_SANITIZE STREQUAL "address")
    set(sanitizers address,undefined)
  endif()
  # Without optimisation the build takes half as long, and no access is optimised away.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only")
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${sanitizers})
else()
  # A sanitizer's run-time library is linked into the program, not into libraries.
  set(RUSHLIGHT_NO_UNDEFINED LINKER:--no-undefined)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let every checkout share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld HAVE_LLD)
if(HAVE_LLD)
  add_link_options(-fuse-ld=lld)
endif()

# Stops with the name of the Debian package that provides a missing header.
function(rushlight_require_header variable header package)
  find_path(${variable} ${header} ${ARGN})
  if(NOT ${variable})
    message(FATAL_ERROR "<${header}> is missing. On Debian or Ubuntu: apt install ${package}")
  endif()
endfunction()
