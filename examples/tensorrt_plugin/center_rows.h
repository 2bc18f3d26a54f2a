// The work of both plugins: y = gain * (x - the mean of its row), for a row along the last axis.
//
//   eval "$(tenon env)"
//   nvcc -shared -Xcompiler -fPIC kernels.cu plugin_v2.cpp plugin_v3.cpp -lnvinfer -o rows.so
//   trtexec --onnx=model.onnx --plugins=rows.so
#pragma once

#include <NvInferRuntime.h>

#include <cstring>

namespace center_rows {

/// `means` has room for one float to a row. Returns 0 if the kernels were launched.
int launch(const float* x, float* y, float* means, int64_t rows, int64_t width, float gain,
           cudaStream_t stream);

inline int64_t rows_of(const nvinfer1::Dims& dims) {
  int64_t rows = 1;
  for (int32_t axis = 0; axis + 1 < dims.nbDims; ++axis) rows *= dims.d[axis];
  return rows;
}

inline int enqueue(const nvinfer1::Dims& dims, const void* x, void* y, void* workspace, float gain,
                   cudaStream_t stream) {
  return launch(static_cast<const float*>(x), static_cast<float*>(y),
                static_cast<float*>(workspace), rows_of(dims),
                dims.nbDims > 0 ? dims.d[dims.nbDims - 1] : 1, gain, stream);
}

inline bool is_plain_float(const nvinfer1::PluginTensorDesc& tensor) {
  return tensor.type == nvinfer1::DataType::kFLOAT &&
         tensor.format == nvinfer1::TensorFormat::kLINEAR;
}

inline const nvinfer1::PluginFieldCollection* field_names() {
  static const nvinfer1::PluginField gain("gain", nullptr, nvinfer1::PluginFieldType::kFLOAT32, 1);
  static const nvinfer1::PluginFieldCollection names{1, &gain};
  return &names;
}

inline float gain_in(const nvinfer1::PluginFieldCollection& fields) {
  for (int32_t i = 0; i < fields.nbFields; ++i) {
    const nvinfer1::PluginField& field = fields.fields[i];
    if (std::strcmp(field.name, "gain") == 0 && field.type == nvinfer1::PluginFieldType::kFLOAT32)
      return *static_cast<const float*>(field.data);
  }
  return 1;
}

}  // namespace center_rows
