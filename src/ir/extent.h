#pragma once

#include "ir/size.h"
#include "tenon/custom.h"

struct tenon::Extent::State {
  ir::Size size;
  std::optional<Hints> hints;
};
