#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// Results that can be made again, shared between processes. A damaged entry is a miss, and a
/// folder that cannot be written only costs time.
class DiskCache {
 public:
  /// A section of TENON_CACHE_DIR, or else of the user's cache folder.
  static DiskCache for_user(std::string_view section);
  explicit DiskCache(std::string folder) : folder_(std::move(folder)) {}

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::string folder_;
};

}  // namespace tenon
