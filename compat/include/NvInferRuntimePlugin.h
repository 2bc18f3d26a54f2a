// Tenon's implementation of TensorRT's API: plugins of all generations.
#pragma once

#include "tenon_nvinfer/plugin_v2.h"
#include "tenon_nvinfer/plugin_v3.h"
