# rushlight._C, the extension module.
if(NOT RUSHLIGHT_PYTHON)
  return()
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR
          "Python 3.11 or newer and its headers are needed. On Debian or Ubuntu: apt install python3-dev")
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
target_link_libraries(_C PRIVATE rushlight)
# See src/python/interpreter.cpp.
target_link_options(_C PRIVATE LINKER:--wrap=__gxx_personality_v0)
set_target_properties(_C PROPERTIES CXX_VISIBILITY_PRESET hidden)
