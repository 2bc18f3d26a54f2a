# cmake -S . -B build -DCMAKE_PREFIX_PATH="$(python -c 'import tenon; print(tenon.__path__[0])')"
# cmake --build build && build/run_model model.onnx
cmake_minimum_required(VERSION 3.22)
project(run_model CXX)

find_package(Tenon 0.1 REQUIRED)
add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE Tenon::tenon)
