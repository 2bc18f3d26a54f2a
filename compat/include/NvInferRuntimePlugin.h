// Tenon's implementation of TensorRT's API.
#pragma once

#include "NvInferPluginBase.h"
