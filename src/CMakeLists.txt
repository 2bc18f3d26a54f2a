# A layer is an object library of all the sources in its folder.
function(tenon_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(tenon_${name} OBJECT ${sources})
  target_include_directories(tenon_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}
                                           PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(tenon_${name} PUBLIC fmt ${ARGN} PRIVATE tenon_warnings)
  tenon_unite_folders(tenon_${name})
  set(layers ${layers} tenon_${name} PARENT_SCOPE)
endfunction()

function(tenon_leave_out name pattern)
  get_target_property(sources tenon_${name} SOURCES)
  list(FILTER sources EXCLUDE REGEX ${pattern})
  set_target_properties(tenon_${name} PROPERTIES SOURCES "${sources}")
endfunction()

tenon_layer(base xxhash re2 utf8proc Threads::Threads ${CMAKE_DL_LIBS})
if(WIN32)
  tenon_leave_out(base base/os/linux/)
  target_link_libraries(tenon_base PUBLIC synchronization)
else()
  tenon_leave_out(base base/os/windows/)
  # base/os/linux/fork.cpp says why the guards are wrapped. Idle threads run the library's code, so it is never unloaded.
  target_link_options(tenon_base INTERFACE LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort,-z,nodelete)
endif()
set_source_files_properties(base/elements.cpp base/strided.cpp ir/quantized.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
tenon_layer(ir)
tenon_layer(onnx protozero)
tenon_layer(passes)

tenon_layer(engine flatbuffers)
add_custom_command(
  OUTPUT engine/engine_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o engine ${CMAKE_CURRENT_SOURCE_DIR}/engine/engine.fbs
  DEPENDS engine/engine.fbs)
target_sources(tenon_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/engine/engine_generated.h)

tenon_layer(runtime)

tenon_layer(cpu highway)
target_compile_options(tenon_cpu PRIVATE -fopenmp-simd)
# Few processors stop at SSSE3, and the kernels hold vectors in arrays, which SVE and RVV forbid.
target_compile_definitions(tenon_cpu PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # NEON is the only level. Highway's asks for the AES instructions, though no kernel uses them, and
  # GCC's implicit constructors have only what the command line gives.
  target_compile_options(tenon_cpu PRIVATE -march=armv8-a+crypto)
  target_compile_definitions(tenon_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
if(TENON_WITH_ONEDNN)
  target_link_libraries(tenon_cpu PUBLIC onednn ${OpenMP_CXX_LIBRARIES})
  set_source_files_properties(cpu/choice.cpp PROPERTIES COMPILE_DEFINITIONS TENON_WITH_ONEDNN)
else()
  tenon_leave_out(cpu cpu/onednn/)
endif()

if(TENON_WITH_CUDA)
  tenon_layer(cuda)
  target_include_directories(tenon_cuda SYSTEM PUBLIC ${TENON_CUDA_INCLUDE_DIRS})
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS cuda/kernels/*.cuh)
  add_custom_command(
    OUTPUT cuda/embedded_kernels.inc
    COMMAND ${CMAKE_COMMAND} -D "FILES=${kernels}" -D OUTPUT=cuda/embedded_kernels.inc -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${kernels} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    VERBATIM)
  target_sources(tenon_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cuda/embedded_kernels.inc)
  if(TENON_cudnn_graph_DIR)
    set_source_files_properties(cuda/candidates/families.cpp cuda/driver/diagnostics.cpp PROPERTIES COMPILE_DEFINITIONS TENON_WITH_CUDNN)
  else()
    tenon_leave_out(cuda cuda/vendor/cudnn)
  endif()
  set_source_files_properties(api/cuda_context.cpp api/devices.cpp PROPERTIES COMPILE_DEFINITIONS TENON_WITH_CUDA)
endif()

tenon_layer(api)
target_include_directories(tenon_api SYSTEM PRIVATE ${TENON_CUDA_INCLUDE_DIRS})
set_source_files_properties(api/engine.cpp PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
set_source_files_properties(api/c_interface.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # For its using-directives.
set(TENON_LAYERS ${layers} PARENT_SCOPE)

add_library(tenon SHARED)
add_library(Tenon::tenon ALIAS tenon)
target_link_libraries(tenon PRIVATE ${layers})
target_compile_features(tenon PUBLIC cxx_std_20)
target_include_directories(tenon PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# The number is that of the C interface. cmake/exports.map.in gives the C++ symbols their own.
set_target_properties(tenon PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${TENON_PACKAGE}/lib)
