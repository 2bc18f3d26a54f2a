#include "fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tenon;
  testing::exercise([&] {
    return build(Network::from_bytes(testing::view_of(data, size)),
                 {size % 3 == 0 ? Precision::fp16 : Precision::fp32});
  });
  return 0;
}
