// The sample of docs/scheduler.md.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/scheduler/explain.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

TEST(Sample, OrdersPacksAndExplainsADag) {
  // [dag]
  const Problem problem = {
      .num_nodes = 4,
      .edges = {{.before = 0, .after = 2}, {.before = 1, .after = 3}},
      .buffers = {{.bytes = 4096, .nodes = {0, 2}},
                  {.bytes = 4096, .nodes = {1, 3}},
                  {.bytes = 64, .nodes = {3}, .live_to_end = true}}};

  absl::StatusOr<Ordering> ordering = Order(problem);
  EXPECT_EQ(ordering->order, (std::vector<int32_t>{0, 2, 1, 3}));
  EXPECT_EQ(ordering->peak_bytes, 4160);
  EXPECT_TRUE(ordering->optimal);

  absl::StatusOr<Packing> packing = Pack(Lifetimes(problem, ordering->order));
  EXPECT_EQ(packing->arena_bytes, 4160);

  absl::StatusOr<Explanation> why = Explain(problem, *ordering);
  EXPECT_EQ(why->creation_order_peak_bytes, 8192);
  EXPECT_EQ(why->peak_node, 3);
  // [/dag]
}

}  // namespace
}  // namespace sluice::scheduler
