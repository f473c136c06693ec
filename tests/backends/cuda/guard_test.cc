// Guard bytes between tensors. Neither a sanitizer nor the simulation sees a
// kernel overrun from one tensor of an allocation into the next.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/session/instance.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::cuda {
namespace {

constexpr int64_t kGuardBytes = 1024;
constexpr uint8_t kPattern = 0xa5;

// Leaves a gap after each temporary, unless that fills its last kilobyte.
class SpaciousTarget final : public lowering::Target {
 public:
  explicit SpaciousTarget(Target& real) : real_(real) {}

  int64_t alignment() const override { return kGuardBytes; }
  bool FusesRows(int64_t count, int64_t length) const override {
    return real_.FusesRows(count, length);
  }
  bool FusesVectorProducts() const override {
    return real_.FusesVectorProducts();
  }
  int64_t speculation_limit() const override {
    return real_.speculation_limit();
  }
  std::optional<lowering::Needs> Query(const lowering::Work& work) override {
    return real_.Query(work);
  }

 private:
  Target& real_;
};

// Moves the temporaries and the outputs into one arena, each between guards.
// Returns, by byte of it, whether the plan says that a step writes there.
std::vector<bool> SpaceOut(lowering::Plan& plan) {
  std::map<lowering::BufferId, int64_t> starts;
  int64_t end = kGuardBytes;
  const auto place = [&](lowering::BufferId buffer) {
    starts[buffer] = end;
    end += (plan.buffers[buffer.index()].bytes / kGuardBytes + 2) * kGuardBytes;
  };
  place(plan.arena);
  for (const lowering::Port& port : plan.outputs) place(port.buffer);

  std::vector<bool> written(end);
  const auto move = [&](lowering::Address& address, lowering::ByteRange reach,
                        bool writes) {
    const auto found = starts.find(address.buffer);
    if (found == starts.end()) return;
    const int64_t bytes = plan.buffers[address.buffer.index()].bytes;
    const auto at = [&](int64_t offset) {
      return written.begin() + found->second +
             std::clamp<int64_t>(address.offset + offset, 0, bytes);
    };
    if (writes) std::fill(at(reach.begin), at(reach.end), true);
    address = {plan.arena, found->second + address.offset};
  };
  ForEachAccess(plan.load, move);
  ForEachAccess(plan.run, move);
  plan.buffers[plan.arena.index()].bytes = end;
  return written;
}

class Guards : public CudaTest {
 protected:
  // The bytes that a run changes although its plan writes none of them.
  int64_t StrayBytes(const conformance::Case& test,
                     void (*spoil)(lowering::Plan&) = nullptr) {
    const CudaOptions options = {.cache_directory = rig_.cache_directory};
    const auto backend = OpenCudaBackend(0, options, rig_.toolkit).value();
    SpaciousTarget target(backend->target());
    lowering::Plan plan = Lower(test.program, target).value();
    const std::vector<bool> written = SpaceOut(plan);
    if (spoil != nullptr) spoil(plan);

    Array pattern = Array::Zeros({kU8, {std::ssize(written)}}).value();
    pattern.Fill(kPattern);
    const BufferView arena = ToDevice(pattern);
    const auto run =
        std::ranges::find(test.actions, conformance::Action::Kind::kRun,
                          &conformance::Action::kind);
    std::vector<Array> results = run->expected;
    std::vector<BufferView> inputs;
    std::vector<BufferView> outputs;
    inputs.reserve(run->given.size());
    outputs.reserve(results.size());
    for (const Array& x : run->given) inputs.push_back(BufferView::Reading(x));
    for (Array& y : results) outputs.push_back(BufferView::Writing(y));

    const ReadyPlanPtr ready =
        ReadyPlan::Create(*backend, Program(), std::move(plan), {}, {}).value();
    Instance instance(backend->allocator(), ready, arena);
    SLUICE_EXPECT_OK(
        instance.Allocate(NamedTypes(test.program.main().variables), {}));
    for (const Graph::Data& variable : test.program.main().variables) {
      SLUICE_EXPECT_OK(instance.Write(variable.name, variable.array));
    }
    SLUICE_EXPECT_OK(instance.Run(ready, inputs, outputs, {}));
    const Array after = ToHost(arena);
    int64_t strays = 0;
    for (int64_t i = 0; i < written.size(); ++i) {
      if (!written[i] && after.values<uint8_t>()[i] != kPattern) ++strays;
    }
    return strays;
  }
};

TEST_F(Guards, NoticeAnOverrun) {
  conformance::Rows rows;
  rows.Expect(-rows.Small({kI8, {100}}, 9));
  const conformance::Case test = rows.Finish("negation");
  EXPECT_EQ(StrayBytes(test), 0);
  const auto shift = [](lowering::Plan& plan) {
    for (lowering::Step& step : plan.run.steps) {
      auto* fused = std::get_if<lowering::FusedStep>(&step.work);
      if (fused != nullptr) fused->stores[0].address.offset += 4;
    }
  };
  EXPECT_EQ(StrayBytes(test, shift), 4);
}

TEST_F(Guards, SurviveRandomPrograms) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    EXPECT_EQ(StrayBytes(conformance::RandomCase(seed)), 0) << "seed " << seed;
  }
}

class GuardedOps : public Guards,
                   public testing::WithParamInterface<std::string> {};

TEST_P(GuardedOps, WriteOnlyTheirOwnBytes) {
  EXPECT_EQ(StrayBytes(conformance::OpCase(GetParam())), 0);
}

INSTANTIATE_TEST_SUITE_P(Cuda, GuardedOps,
                         testing::ValuesIn(conformance::OpCaseNames()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace sluice::cuda
