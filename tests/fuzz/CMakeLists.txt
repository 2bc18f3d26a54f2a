option(TENON_FUZZ "Link the fuzz targets with libFuzzer; scripts/fuzz sets the rest" OFF)

# The engine's mutator edits the description as objects, which the product has no need of.
set(objects ${CMAKE_CURRENT_BINARY_DIR}/engine_objects/engine_generated.h)
add_custom_command(
  OUTPUT ${objects}
  COMMAND ${FLATC} --cpp --scoped-enums --gen-object-api --force-empty --force-empty-vectors -o engine_objects
          ${PROJECT_SOURCE_DIR}/src/engine/engine.fbs
  DEPENDS ${PROJECT_SOURCE_DIR}/src/engine/engine.fbs)

foreach(target onnx engine)
  add_library(${target}_mutator OBJECT ${target}_mutator.cpp ${objects})
  target_include_directories(${target}_mutator SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${target}_mutator PRIVATE tenon_base test_support tenon_warnings)

  # With libFuzzer these programs search; otherwise they replay the files that they are given.
  tenon_test_program(fuzz_${target} ${target}_target.cpp exercise.cpp $<TARGET_OBJECTS:test_allocations>)
  if(TENON_FUZZ)
    target_compile_options(${target}_mutator PRIVATE -fno-sanitize=all -fno-sanitize-coverage=inline-8bit-counters,pc-table)
    target_link_libraries(fuzz_${target} PRIVATE ${target}_mutator)
    target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  else()
    target_compile_options(${target}_mutator PRIVATE -O0)
    target_sources(fuzz_${target} PRIVATE replay.cpp)
  endif()
endforeach()
