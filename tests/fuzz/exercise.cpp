#include "fuzz/exercise.h"

#include <cstdio>
#include <cstdlib>

#include "support/allocations.h"
#include "support/inputs.h"

namespace tenon::testing {
namespace {

/// A model may rightly ask for hours of work on gigabytes. On a very small machine it cannot.
bool is_too_much(std::size_t bytes) { return bytes > (512 << 10) || live_bytes() > (256 << 20); }

[[noreturn]] void found(const char* fault) {
  std::fprintf(stderr, "fault: %s\n", fault);
  std::abort();
}

void attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).ends_with("please report it")) found(error.what());
  } catch (const std::bad_alloc&) {
    // From this harness's own use of the little memory there is.
  }
}

void check_round_trip(const Engine& engine) {
  try {
    deserialize(engine.serialize());
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("out of host memory") == std::string_view::npos)
      found(error.what());
  }
}

void cancel(std::string_view /*phase*/, std::size_t /*done*/, std::size_t /*total*/) {
  throw Error("the loop may never end");
}

}  // namespace

void exercise(const std::function<Engine()>& open) {
  set_log_handler([](Severity, std::string_view) {});
  refuses_allocation = is_too_much;
  attempt([&] {
    const Engine engine = open();
    check_round_trip(engine);
    engine.graph_text();
    Session session = engine.session({cpu_device, 1, cancel});
    attempt([&] { session.run(make_inputs(engine, 2)); });
    attempt([&] { session.run(make_inputs(engine, 0, 0, 1)); });
    attempt([&] { session.run(make_inputs(engine, 5, -3, 11)); });
  });
  refuses_allocation = nullptr;
}

}  // namespace tenon::testing
