find_library(TENON_nvrtc_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 HINTS ${TENON_nvrtc_DIR}/.. PATH_SUFFIXES lib64 lib)
if(NOT TENON_nvrtc_LIBRARY)
  return()
endif()
set(folder ${PROJECT_BINARY_DIR}/emulator)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX nvrtc.cpp)
add_library(emulated_driver SHARED ${sources})
target_include_directories(emulated_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(emulated_driver PRIVATE -ffp-contract=off -fno-strict-aliasing)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

string(REGEX MATCH "[0-9]+$" major ${TENON_nvrtc_LIBRARY})
add_library(emulated_nvrtc SHARED nvrtc.cpp)
target_compile_definitions(emulated_nvrtc PRIVATE REAL_NVRTC="${TENON_nvrtc_LIBRARY}")
set_target_properties(emulated_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${major})

foreach(target emulated_driver emulated_nvrtc)
  target_include_directories(${target} SYSTEM PRIVATE ${TENON_CUDA_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE fmt tenon_warnings ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${folder})
endforeach()

# The real libraries would wait for ever on this driver, so ones without their functions hide them.
foreach(name libcublasLt.so.12 libcublasLt.so.13 libcudnn.so.9)
  add_custom_command(TARGET emulated_nvrtc POST_BUILD
                     COMMAND ${CMAKE_CXX_COMPILER} -shared -xc /dev/null -Wl,-soname,${name} -o ${folder}/${name})
endforeach()
