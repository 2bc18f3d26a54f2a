#include <gtest/gtest.h>

#include <array>

#include "tenon/tenon.h"

namespace tenon {
namespace {

/// y = relu(x w)
Network small_network() {
  const std::array<float, 4> weights{1, 2, 3, -4};
  Network network;
  network.set_input("x", DType::float32, {-1, 2});
  network.set_constant("w", Tensor(DType::float32, {2, 2}, weights.data()));
  network.add_node({"Relu", {"product"}, {"y"}});
  network.add_node({"MatMul", {"x", "w"}, {"product"}});
  network.mark_output("y");
  return network;
}

Session small_session() {
  return deserialize(build(small_network()).serialize()).session({cpu_device});
}

TEST(Api, ASessionOutlivesItsEngineAndFillsTheCallersBuffers) {
  Session session = small_session();
  const std::array<float, 2> x{1, 1};
  std::array<float, 3> y{-1, -1, -1};
  const std::array inputs{Tensor(DType::float32, {1, 2}, x.data())};
  EXPECT_EQ(session.output_shapes(inputs), (std::vector<Dims>{{1, 2}}));
  session.enqueue(inputs, std::array{Tensor(DType::float32, {3}, y.data())});
  EXPECT_EQ(y, (std::array<float, 3>{4, 0, -1}));
  Dims told;
  session.enqueue(inputs, [&](std::size_t, const Dims& shape, std::size_t) {
    told = shape;
    return &y[1];
  });
  EXPECT_EQ(told, (Dims{1, 2}));
  EXPECT_EQ(y, (std::array<float, 3>{4, 4, 0}));
}

TEST(Api, BadBuffersAreErrors) {
  Session session = small_session();
  const Tensor x(DType::float32, {1, 2});
  const Tensor null(DType::float32, {1, 2}, nullptr);
  EXPECT_THROW(session.enqueue(std::array{null}, std::array{x}), Error);
  EXPECT_THROW(session.enqueue(std::array{x}, std::array{null}), Error);
  EXPECT_THROW(session.enqueue(std::array{x}, std::array{Tensor(DType::float32, {1})}), Error);
  EXPECT_THROW(session.enqueue(std::array{x, x}, std::array{x}), Error);
  EXPECT_THROW(
      session.run({{"x", Tensor(DType::float32, {1, 2}, x.data(), nullptr, parse_device("cuda"))}}),
      Error);
  EXPECT_THROW(Tensor(DType::float32, {INT64_MAX, 2}), Error);
  EXPECT_THROW(Tensor(DType::float32, {1LL << 50}), Error);
}

TEST(Api, AnEngineFileKeepsMetadataAndTuning) {
  const Metadata metadata{{"author", std::string("a\0\xff", 3)}};
  const Tuning tuning{{"digest", "kernel"}};
  const Engine built = build(small_network(), {.metadata = metadata});
  const Engine loaded = deserialize(built.with_tuning(tuning).serialize());
  EXPECT_EQ(loaded.metadata(), metadata);
  EXPECT_EQ(loaded.tuning(), tuning);
  EXPECT_TRUE(built.tuning().empty());
}

TEST(Api, PlanningNeedsNoBuffers) {
  const PlanSummary plan =
      small_session().plan(std::array{Tensor(DType::float32, {5, 2}, nullptr)});
  ASSERT_FALSE(plan.steps.empty());
  EXPECT_EQ(plan.steps.front().inputs.at(0).name, "x");
  EXPECT_EQ(plan.steps.back().outputs.at(0).shape, (Dims{5, 2}));
}

TEST(Api, ALogScopeTakesItsThreadsMessages) {
  int heard = 0;
  const LogHandler count = [&](Severity, std::string_view) { ++heard; };
  {
    const LogScope scope(count);
    build(small_network()).session();
  }
  build(small_network()).session();
  EXPECT_EQ(heard, 1);
}

TEST(Api, TheAutomaticChoiceSaysWhy) {
  std::string heard;
  set_log_handler([&](Severity, std::string_view message) { heard += message; });
  const Session session = build(small_network()).session();
  set_log_handler({});
  EXPECT_NE(heard.find(session.device() == cpu_device ? "running on the CPU" : "running on cuda"),
            std::string::npos);
}

}  // namespace
}  // namespace tenon
