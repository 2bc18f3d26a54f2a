// Tenon's implementation of TensorRT's API: shapes of a fixed rank.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {
inline namespace TENON_TRT_NAMESPACE {

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(DimsSize d0, DimsSize d1) : Dims{2, {d0, d1}} {}
};

class DimsHW : public Dims2 {
 public:
  DimsHW() = default;
  DimsHW(DimsSize height, DimsSize width) : Dims2(height, width) {}

  DimsSize& h() { return d[0]; }
  DimsSize h() const { return d[0]; }
  DimsSize& w() { return d[1]; }
  DimsSize w() const { return d[1]; }
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(DimsSize d0, DimsSize d1, DimsSize d2) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(DimsSize d0, DimsSize d1, DimsSize d2, DimsSize d3) : Dims{4, {d0, d1, d2, d3}} {}
};

}  // namespace TENON_TRT_NAMESPACE
}  // namespace nvinfer1
