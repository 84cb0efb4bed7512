# What the wheel holds besides the Python package. pyproject.toml installs this component alone.
if(NOT SKBUILD)
  return()
endif()

set(package DESTINATION rushlight COMPONENT wheel)
install(TARGETS rushlight rushlight_llvm _C LIBRARY ${package})
install(FILES ${RUSHLIGHT_BUNDLED_FILES} ${package})
install(FILES ${RUSHLIGHT_LIBDEVICE_LICENSE} RENAME libdevice.LICENSE.txt ${package})
install(FILES python/_rushlight_redirect.py python/rushlight_redirect.pth
        DESTINATION . COMPONENT wheel)
