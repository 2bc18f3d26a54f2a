find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS unit/*.cpp)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX fork_test)
endif()
add_executable(unit_tests ${sources})
# The layers themselves, since the library exports only the public API.
target_link_libraries(unit_tests PRIVATE ${TENON_LAYERS} GTest::gtest_main tenon_warnings)
target_compile_options(unit_tests PRIVATE -O0)
add_test(NAME unit_tests COMMAND unit_tests)

add_executable(definition_tests tensorrt_layer/definition_test.cpp)
target_link_libraries(definition_tests PRIVATE tenon_compat GTest::gtest_main tenon_warnings)
target_compile_options(definition_tests PRIVATE -O0)
add_test(NAME definition_tests COMMAND definition_tests)

if(TENON_WITH_CUDA)
  add_library(stub_driver SHARED support/stub_driver.cpp)
  target_include_directories(stub_driver SYSTEM PRIVATE ${TENON_CUDA_INCLUDE_DIRS})
  target_include_directories(stub_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(stub_driver PRIVATE tenon_warnings)
  set_target_properties(stub_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stub_driver)
  if(WIN32)
    set_target_properties(stub_driver PROPERTIES PREFIX nv RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stub_driver)
  endif()
endif()

# The rest needs Linux.
if(WIN32)
  return()
endif()

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
add_library(test_allocations OBJECT support/allocations.cpp)
target_link_libraries(test_allocations PRIVATE test_support tenon_warnings)
# Libraries must use the same `new`.
set_target_properties(test_allocations PROPERTIES CXX_VISIBILITY_PRESET default)

# pytest runs these.
function(tenon_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${TENON_LAYERS} test_support tenon_warnings)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/package/test_programs
                                           BUILD_RPATH $ORIGIN/../tenon/lib)
endfunction()

add_subdirectory(fuzz)
if(TENON_WITH_CUDA)
  add_subdirectory(emulator)
endif()
tenon_test_program(races robustness/races.cpp)
tenon_test_program(team_races robustness/team_races.cpp)
tenon_test_program(inject_faults faults/main.cpp faults/host.cpp $<TARGET_OBJECTS:test_allocations>)

if(TENON_WITH_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS unit/cuda/*.cpp)
  target_sources(unit_tests PRIVATE ${sources})
  target_sources(inject_faults PRIVATE faults/driver.cpp)
  target_compile_definitions(inject_faults PRIVATE TENON_WITH_CUDA)
endif()

# pytest compiles these as a user would. They are listed here so that clang-tidy knows their flags.
file(GLOB sources CONFIGURE_DEPENDS tensorrt_layer/clients/*.cpp)
add_library(tensorrt_clients OBJECT ${sources})
target_include_directories(tensorrt_clients PRIVATE ${TENON_PACKAGE}/compat/10/include)
target_compile_options(tensorrt_clients PRIVATE -O0)
set_source_files_properties(tensorrt_layer/clients/bindings_8.cpp PROPERTIES COMPILE_DEFINITIONS TRT_COMPAT_LEVEL=8)
set_source_files_properties(tensorrt_layer/clients/strongly_typed_11.cpp PROPERTIES COMPILE_DEFINITIONS TRT_COMPAT_LEVEL=11)

# Likewise for the benchmark's probe, which bench/costs.py compiles.
if(TENON_WITH_CUDA AND EXISTS ${TENON_cuda_DIR}/crt/host_defines.h)
  add_library(host_costs OBJECT ${PROJECT_SOURCE_DIR}/bench/host_costs.cpp)
  target_include_directories(host_costs SYSTEM PRIVATE ${TENON_CUDA_INCLUDE_DIRS})
  target_link_libraries(host_costs PRIVATE tenon tenon_warnings)
endif()
