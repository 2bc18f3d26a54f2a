#pragma once

#include <stdexcept>

#define TENON_API __attribute__((visibility("default")))

namespace tenon {

/// Every failure that Tenon reports. The message names the cause and, where there is one, the cure.
class TENON_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tenon
