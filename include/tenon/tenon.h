// All of Tenon's C++ API but os.h and paths.h, which serve its own front ends. Every call reports
// failure by throwing tenon::Error.
#pragma once

#include "tenon/bounds.h"
#include "tenon/calibration.h"
#include "tenon/check.h"
#include "tenon/cuda_context.h"
#include "tenon/custom.h"
#include "tenon/doctor.h"
#include "tenon/engine.h"
#include "tenon/error.h"
#include "tenon/log.h"
#include "tenon/network.h"
#include "tenon/options.h"
#include "tenon/precompile.h"
#include "tenon/session.h"
#include "tenon/step.h"
#include "tenon/tensor.h"
#include "tenon/tools.h"
