#include "runtime/ladder.h"

#include <gtest/gtest.h>

namespace tenon::runtime {
namespace {

std::vector<Dims> first_shapes(const std::vector<ShapeRange>& ranges, int most) {
  std::vector<Dims> shapes;
  for (const Rung& rung : ladder(ranges, most)) shapes.push_back(rung.shapes.front());
  return shapes;
}

TEST(Ladder, HasTheEndsAndThenEachDoubling) {
  EXPECT_EQ(first_shapes({{{1, 3}, {4, 3}, {30, 3}}}, 10),
            (std::vector<Dims>{{30, 3}, {1, 3}, {8, 3}, {16, 3}, {2, 3}}));
}

TEST(Ladder, AxesTakeTurnsToDouble) {
  EXPECT_EQ(first_shapes({{{1, 24}, {1, 24}, {2, 96}}}, 10),
            (std::vector<Dims>{{2, 96}, {1, 48}, {2, 48}}));
}

TEST(Ladder, FewerRungsAreSpreadEvenly) {
  EXPECT_EQ(first_shapes({{{1}, {1}, {64}}}, 2), (std::vector<Dims>{{64}, {8}}));
  EXPECT_EQ(first_shapes({{{1}, {1}, {64}}}, 0), (std::vector<Dims>{{64}}));
}

TEST(Ladder, FixedShapesHaveNoneAndNoneIsEmpty) {
  EXPECT_TRUE(ladder({{{2, 3}, {2, 3}, {2, 3}}}, 10).empty());
  EXPECT_EQ(first_shapes({{{0}, {2}, {2}}}, 10), (std::vector<Dims>{{1}}));
}

}  // namespace
}  // namespace tenon::runtime
