// What TRT_COMPAT_LEVEL decides. Defining it overrides the level of the include directory.
#pragma once

#if TRT_COMPAT_LEVEL == 8
#define TENON_TRT_BY_LEVEL(v8, v10, v11) v8
#elif TRT_COMPAT_LEVEL == 10
#define TENON_TRT_BY_LEVEL(v8, v10, v11) v10
#elif TRT_COMPAT_LEVEL == 11
#define TENON_TRT_BY_LEVEL(v8, v10, v11) v11
#else
#error "TRT_COMPAT_LEVEL must be 8, 10 or 11"
#endif

#if TRT_COMPAT_LEVEL != NV_TENSORRT_MAJOR
#undef NV_TENSORRT_MAJOR
#undef NV_TENSORRT_MINOR
#undef NV_TENSORRT_PATCH
#undef NV_TENSORRT_BUILD
#define NV_TENSORRT_MAJOR TRT_COMPAT_LEVEL
#define NV_TENSORRT_MINOR TENON_TRT_BY_LEVEL(6, 8, 1)
#define NV_TENSORRT_PATCH TENON_TRT_BY_LEVEL(1, 0, 0)
#define NV_TENSORRT_BUILD TENON_TRT_BY_LEVEL(6, 43, 0)
#endif

#define NV_TENSORRT_VERSION_INT(major, minor, patch) \
  ((major)*TENON_TRT_BY_LEVEL(1000, 10000, 10000) + (minor)*100 + (patch))
#define NV_TENSORRT_VERSION \
  NV_TENSORRT_VERSION_INT(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH)

// Types that differ between levels are in an inline namespace, whose tag also marks each function
// that returns one. So one library serves all levels, while the classes themselves stay in
// nvinfer1, where programs forward-declare them.
#define TENON_TRT_NAMESPACE TENON_TRT_BY_LEVEL(level8, level10, level11)
#define TENON_TRT_TAG __attribute__((abi_tag(TENON_TRT_BY_LEVEL("trt8", "trt10", "trt11"))))

namespace nvinfer1 {
inline namespace TENON_TRT_NAMESPACE TENON_TRT_TAG {}
}  // namespace nvinfer1
