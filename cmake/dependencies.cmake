# Finds the libraries that Tenon is built from, and says how to get any that is missing.

function(tenon_require found what)
  if(NOT ${found})
    message(FATAL_ERROR "${what} was not found. On Debian or Ubuntu, "
                        "${PROJECT_SOURCE_DIR}/scripts/install-system-packages installs all that is needed.")
  endif()
endfunction()

function(tenon_header_library target header)
  find_path(${target}_INCLUDE_DIR ${header})
  tenon_require(${target}_INCLUDE_DIR ${header})
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${${target}_INCLUDE_DIR})
endfunction()

function(tenon_binary_library target header name)
  tenon_header_library(${target} ${header})
  find_library(${target}_LIBRARY ${name})
  tenon_require(${target}_LIBRARY lib${name})
  target_link_libraries(${target} INTERFACE ${${target}_LIBRARY})
endfunction()

tenon_header_library(protozero protozero/pbf_reader.hpp)
tenon_header_library(flatbuffers flatbuffers/flatbuffers.h)
tenon_header_library(xxhash xxhash.h)
tenon_header_library(cli11 CLI/CLI.hpp)
tenon_header_library(json nlohmann/json.hpp)
tenon_binary_library(fmt fmt/core.h fmt)
# Since release 11, fmt::format is in fmt/core.h only on request. Before, that header is much the lighter.
if(EXISTS ${fmt_INCLUDE_DIR}/fmt/base.h)
  target_compile_definitions(fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
tenon_binary_library(zip zip.h zip)
tenon_binary_library(re2 re2/re2.h re2)
tenon_binary_library(utf8proc utf8proc.h utf8proc)
if(TENON_WITH_ONEDNN)
  tenon_binary_library(onednn oneapi/dnnl/dnnl.hpp dnnl)
  find_package(OpenMP REQUIRED) # Only to keep oneDNN from starting threads.
endif()

# Ubuntu 22.04 has Highway 0.16, which lacks operations that the kernels use.
find_path(highway_INCLUDE_DIR hwy/highway.h)
tenon_require(highway_INCLUDE_DIR hwy/highway.h)
file(STRINGS ${highway_INCLUDE_DIR}/hwy/highway.h highway_is_old REGEX "define HWY_MAJOR 0")
if(highway_is_old)
  include(FetchContent)
  FetchContent_Declare(highway
    URL https://github.com/google/highway/archive/refs/tags/1.0.3.tar.gz
    URL_HASH SHA256=566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e
    SOURCE_SUBDIR hwy) # It has no CMakeLists.txt, so Highway's tests and tools are left out.
  FetchContent_MakeAvailable(highway)
  add_library(highway STATIC ${highway_SOURCE_DIR}/hwy/targets.cc ${highway_SOURCE_DIR}/hwy/per_target.cc)
  target_include_directories(highway SYSTEM PUBLIC ${highway_SOURCE_DIR})
else()
  tenon_binary_library(highway hwy/highway.h hwy)
endif()

if(zip_LIBRARY MATCHES "[.]a$")
  find_library(zlib_LIBRARY libz.a REQUIRED)
  target_link_libraries(zip INTERFACE ${zlib_LIBRARY})
endif()

find_program(FLATC flatc)
tenon_require(FLATC flatc)
find_package(Threads REQUIRED)

# Only the headers are needed: the libraries are opened when a GPU is first used.
if(TENON_WITH_CUDA)
  set(hints ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
  foreach(header cuda nvrtc cublasLt cudnn_graph)
    find_path(TENON_${header}_DIR ${header}.h HINTS ${hints} PATHS ENV TENON_PIP_HEADERS PATH_SUFFIXES include)
    if(TENON_${header}_DIR)
      list(APPEND TENON_CUDA_INCLUDE_DIRS ${TENON_${header}_DIR})
    elseif(header STREQUAL cudnn_graph)
      message(STATUS "cuDNN 9's headers were not found: convolutions will use Tenon's own kernels only")
    elseif(SKBUILD) # pip hides warnings.
      message(FATAL_ERROR "${header}.h was not found. Set CUDA_HOME to a CUDA 12 or 13 toolkit, or ask for a CPU-only "
                          "build with --config-settings=cmake.define.TENON_WITH_CUDA=OFF.")
    elseif(TENON_WITH_CUDA)
      message(WARNING "${header}.h was not found, so this build is CPU-only. Set CUDA_HOME to a CUDA 12 or 13 toolkit.")
      set(TENON_WITH_CUDA OFF)
    endif()
  endforeach()
endif()
