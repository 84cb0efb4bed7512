# librushlight_gloo.so, which the first process group of several ranks opens, and Gloo beside it.
rushlight_require_header(GLOO_INCLUDE_DIR gloo/broadcast.h libgloo-dev)
find_library(RUSHLIGHT_GLOO NAMES libgloo.so.0 DOC "Gloo, for collectives" REQUIRED)
find_program(PATCHELF patchelf)
if(NOT PATCHELF)
  message(FATAL_ERROR "patchelf is missing. On Debian or Ubuntu: apt install patchelf")
endif()

# Debian links Gloo against hiredis and libibverbs, for a store and a transport that we never use.
# A bundled libibverbs would also be the one that NCCL gets, without the host's drivers. So our copy
# of Gloo takes those names from a small library in which each of them aborts.
execute_process(COMMAND ${CMAKE_NM} --dynamic --undefined-only ${RUSHLIGHT_GLOO}
                OUTPUT_VARIABLE gloo_imports COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${PATCHELF} --print-needed ${RUSHLIGHT_GLOO}
                OUTPUT_VARIABLE gloo_needs COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " (ibv_|redis|freeReply)[^\n]*" unused_imports "${gloo_imports}")
string(REGEX MATCHALL "lib(ibverbs|hiredis)[^\n]*" unused_libraries "${gloo_needs}")

set(absent_source "#include <stdlib.h>\n")
set(absent_versions)
foreach(import ${unused_imports})
  string(REGEX MATCH " ([^@]+)@*(.*)" import "${import}")
  string(APPEND absent_source "void ${CMAKE_MATCH_1}(void) { abort(); }\n")
  if(CMAKE_MATCH_2)
    list(APPEND absent_versions ${CMAKE_MATCH_2})
    string(APPEND absent_in_${CMAKE_MATCH_2} "${CMAKE_MATCH_1}; ")
  endif()
endforeach()
list(REMOVE_DUPLICATES absent_versions)
set(absent_map "RUSHLIGHT {};\n")
foreach(version ${absent_versions})
  string(APPEND absent_map "${version} { global: ${absent_in_${version}}};\n")
endforeach()
set(absent ${PROJECT_BINARY_DIR}/gloo/absent)
file(CONFIGURE OUTPUT ${absent}.c CONTENT "${absent_source}")
file(CONFIGURE OUTPUT ${absent}.map CONTENT "${absent_map}")
add_library(rushlight_gloo_absent SHARED ${absent}.c)
target_link_options(rushlight_gloo_absent PRIVATE LINKER:--version-script=${absent}.map)

set(gloo_edits)
foreach(library ${unused_libraries})
  list(APPEND gloo_edits --replace-needed ${library} librushlight_gloo_absent.so)
endforeach()
set(bundled_gloo ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libgloo.so.0)
add_custom_command(
  OUTPUT ${bundled_gloo}
  COMMAND ${CMAKE_COMMAND} -E copy ${RUSHLIGHT_GLOO} ${bundled_gloo}
  COMMAND ${PATCHELF} ${gloo_edits} ${bundled_gloo}
  COMMAND ${PATCHELF} --set-rpath $ORIGIN ${bundled_gloo}
  DEPENDS ${RUSHLIGHT_GLOO}
  VERBATIM)
add_custom_target(bundle_gloo DEPENDS ${bundled_gloo})
list(APPEND RUSHLIGHT_BUNDLED_FILES ${bundled_gloo})

add_library(rushlight_gloo MODULE ${PROJECT_SOURCE_DIR}/src/distributed/gloo/library/mesh.cpp)
target_include_directories(rushlight_gloo PRIVATE ${PROJECT_BINARY_DIR}/include)
target_include_directories(rushlight_gloo SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
target_compile_options(rushlight_gloo PRIVATE -fvisibility=hidden)
target_link_libraries(rushlight_gloo PRIVATE ${RUSHLIGHT_GLOO} pthread)
target_link_options(rushlight_gloo PRIVATE ${RUSHLIGHT_NO_UNDEFINED})
set_target_properties(rushlight_gloo PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(rushlight_gloo rushlight_gloo_absent bundle_gloo)
add_dependencies(rushlight rushlight_gloo)
