#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <span>
#include <string_view>

#include "faults/failures.h"
#include "support/allocations.h"

namespace tenon::testing {
namespace {

thread_local bool is_counted_thread = false;

/// Other people's libraries make no promise for when `new` throws within them.
bool is_within_a_library() {
  std::array<void*, 64> frames{};
  for (void* frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
    Dl_info info{};
    const std::string_view file = dladdr(frame, &info) != 0 ? info.dli_fname : "";
    for (const std::string_view name : {"libdnnl", "libre2", "libnv", "libcu"}) {
      if (file.find(name) != std::string_view::npos) return true;
    }
  }
  return false;
}

}  // namespace

void count_allocations() {
  is_counted_thread = true;
  refuses_allocation = [](std::size_t) {
    if (!is_counted_thread || (countdown.left == 0 && is_within_a_library())) return false;
    return countdown.is_due();
  };
}

}  // namespace tenon::testing
