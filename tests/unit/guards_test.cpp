#include "runtime/guards.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "api/devices.h"
#include "api/state.h"

namespace tenon::runtime {
namespace {

/// y = softmax(softmax(x)), of three floats.
Executable two_steps() {
  Network network;
  network.set_input("x", DType::float32, {3});
  network.add_node({"Softmax", {"x"}, {"middle"}});
  network.add_node({"Softmax", {"middle"}, {"y"}});
  network.mark_output("y");
  return {build(network).state().contents.graph, Precision::fp32, {}, {}, open_backend(cpu_device)};
}

class GuardsTest : public testing::Test {
 protected:
  static constexpr std::size_t tensor_bytes = 12;

  /// Watches a step that writes one byte at `offset` in the arena, and gives the error.
  std::string overwrite(const Guards& guards, std::ptrdiff_t offset) {
    try {
      guards.watch(bindings, *queue, [&] { static_cast<char*>(bindings[0])[offset] = 1; });
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  Executable executable = two_steps();
  Program& program = *executable.stages[0].program;
  Sizing sizing = executable.stages[0].sizer->size({{DType::float32, {3}}});
  std::unique_ptr<Queue> queue = executable.backend->create_queue(1);
  Tensor memory{DType::uint8, {1 << 16}};
  char* start = std::fill_n(memory.data<char>(), memory.bytes(), 0) - memory.bytes();
  Bindings bindings{start + 4096, start + 1024, start + 2048};
};

TEST_F(GuardsTest, APlanGuardsTheArenasTensorsAndTheOutputs) {
  Tuning tuning;
  program.plan(sizing, *queue, {false, {}, tuning, tuning, true})->run(bindings, *queue);
  for (const std::size_t slot : {0, 2}) {
    const auto* tensor = static_cast<const unsigned char*>(bindings[slot]);
    EXPECT_FLOAT_EQ(*static_cast<const float*>(bindings[slot]), 1.0F / 3);
    EXPECT_NE(tensor[-1], 0);
    EXPECT_EQ(tensor[tensor_bytes], tensor[-1]);
    EXPECT_EQ(tensor[tensor_bytes + guard_bytes - 1], tensor[-1]);
  }
}

TEST_F(GuardsTest, OneByteOutsideAResultOrAScratchBlockIsNamed) {
  const ir::Node& node = program.graph().nodes().front();
  const std::vector<StepMemory> steps{{node.inputs, node.output(), false}};
  const MemoryPlan plan(sizing, steps, true);
  const Step step = describe_step("softmax", sizing, node.inputs, node.output(), "rows", {});
  const std::vector<std::size_t> scratch{10, 20};
  const Guards guards(step, plan, plan.locate(node.output()), scratch);
  const std::string tensor = "tensor '" + step.outputs[0].name + "' (float32[3] from softmax)";
  const auto first = static_cast<std::ptrdiff_t>(plan.arena_bytes());
  const auto second = first + static_cast<std::ptrdiff_t>(plan.room_for(10));

  for (const std::ptrdiff_t inside : {std::ptrdiff_t{11}, first + 9, second, second + 19})
    EXPECT_EQ(overwrite(guards, inside), "");
  EXPECT_EQ(overwrite(guards, tensor_bytes), "the kernel rows wrote past the end of " + tensor);
  EXPECT_EQ(overwrite(guards, -1), "the kernel rows wrote before the start of " + tensor);
  for (const std::ptrdiff_t beyond : {first + 10, second + 20}) {
    EXPECT_EQ(overwrite(guards, beyond),
              "the kernel rows wrote past the end of its scratch for " + tensor);
  }
}

}  // namespace
}  // namespace tenon::runtime
