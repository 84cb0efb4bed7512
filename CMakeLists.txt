cmake_minimum_required(VERSION 3.25)
project(rushlight VERSION 0.1.0 LANGUAGES C CXX)

option(RUSHLIGHT_PYTHON "Build the Python extension" ON)
option(RUSHLIGHT_TESTS "Build the C++ tests" OFF)

include(cmake/Toolchain.cmake)

# Headers are included as "rushlight/<folder>/<name>.h", in this tree and once installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/include/rushlight SYMBOLIC)

rushlight_require_header(FMT_INCLUDE_DIR fmt/core.h libfmt-dev)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(python|compiler/llvm/library|distributed/gloo/library)/")
add_library(rushlight SHARED ${core_sources})
target_include_directories(rushlight PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_link_libraries(rushlight PRIVATE ${CMAKE_DL_LIBS} pthread)
target_link_options(rushlight PRIVATE LINKER:-Bsymbolic-functions ${RUSHLIGHT_NO_UNDEFINED})

# Each of these files adds one optional part of the build.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()
