#include "core/level.h"

#include <array>
#include <cstdlib>

#include "core/error.h"

namespace tenon::compat {
namespace {

struct DataType {
  std::string_view name;
  std::optional<DType> dtype;
};

constexpr std::array<DataType, 12> data_types{{{"FLOAT", DType::float32},
                                               {"HALF", DType::float16},
                                               {"INT8", DType::int8},
                                               {"INT32", DType::int32},
                                               {"BOOL", DType::boolean},
                                               {"UINT8", DType::uint8},
                                               {"FP8", DType::float8_e4m3fn},
                                               {"BF16", DType::bfloat16},
                                               {"INT64", DType::int64},
                                               {"INT4", {}},
                                               {"FP4", {}},
                                               {"E8M0", {}}}};

}  // namespace

Version version_of(Level level) {
  if (level == Level::v8) return {8, 6, 1, 6, 8601};
  return level == Level::v10 ? Version{10, 8, 0, 43, 100800} : Version{11, 1, 0, 0, 110100};
}

Level parse_level(std::string_view text) {
  for (const Level level : {Level::v8, Level::v10, Level::v11}) {
    if (text == std::to_string(static_cast<int>(level))) return level;
  }
  fail("TRT_COMPAT_LEVEL must be 8, 10 or 11, not '{}'", text);
}

Level level_from_environment() {
  const char* text = std::getenv("TRT_COMPAT_LEVEL");
  return text == nullptr || *text == '\0' ? Level::v10 : parse_level(text);
}

DType visible_type(DType dtype, Level level) {
  switch (dtype) {
    case DType::float64: return DType::float32;
    case DType::int16:
    case DType::uint16: return DType::int32;
    case DType::uint32:
    case DType::uint64:
    case DType::int64: return level == Level::v8 ? DType::int32 : DType::int64;
    default: return dtype;
  }
}

int data_type_of(DType dtype) {
  for (std::size_t number = 0; number < data_types.size(); ++number) {
    if (data_types[number].dtype == dtype) return static_cast<int>(number);
  }
  fail("TensorRT's API has no type for {}", name_of(dtype));
}

DType dtype_of(int data_type) {
  require(data_type >= 0 && data_type < std::ssize(data_types), "{} is not a DataType", data_type);
  const DataType& found = data_types[data_type];
  if (!found.dtype) fail("the quantized type {} is not supported", found.name);
  return *found.dtype;
}

}  // namespace tenon::compat
