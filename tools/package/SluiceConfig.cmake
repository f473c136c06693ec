# Defines Sluice::sluice and sluice_kernel_library. Paths are relative to this
# file, so the archive may be unpacked anywhere.
get_filename_component(_sluice "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET Sluice::sluice)
  add_library(Sluice::sluice SHARED IMPORTED)
  set_target_properties(Sluice::sluice PROPERTIES
    IMPORTED_LOCATION "${_sluice}/lib/libsluice.so"
    IMPORTED_SONAME libsluice.so.0
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${_sluice}/include")
endif()
unset(_sluice)
include("${CMAKE_CURRENT_LIST_DIR}/SluiceKernels.cmake")
