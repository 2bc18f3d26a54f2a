#include <cstring>

#include "engine/header.h"
#include "fuzz/exercise.h"

namespace {

using tenon::engine::Header;

/// Otherwise no change would get past the checksums.
std::string with_right_checksums(std::string file) {
  if (file.size() < sizeof(Header)) return file;
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  if (header.weights_offset >= sizeof header && header.weights_offset <= file.size()) {
    const std::string_view bytes = file;
    header.description_checksum =
        tenon::checksum(bytes.substr(sizeof header, header.weights_offset - sizeof header));
    header.weights_checksum = tenon::checksum(bytes.substr(header.weights_offset));
  }
  header.header_checksum = header.own_checksum();
  return file.replace(0, sizeof header, header.bytes());
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string file = with_right_checksums(std::string(tenon::testing::view_of(data, size)));
  tenon::testing::exercise([&] { return tenon::deserialize(file); });
  return 0;
}
