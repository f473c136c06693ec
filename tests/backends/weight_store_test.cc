// Sessions of one model hold its weights once, and those of two never mix
// theirs.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cpu/backend.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/deferred.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/case.h"

namespace sluice {
namespace {

// The CPU, with a count of the bytes that are allocated and not yet freed.
class CountedCpu final : public Backend, public Allocator {
 public:
  CountedCpu(std::atomic<int64_t>& held, const SessionOptions& options)
      : held_(held), cpu_(cpu::OpenBackend(options).value()) {}

  lowering::Target& target() override { return cpu_->target(); }
  const Allocator& allocator() const override { return *this; }
  absl::StatusOr<std::unique_ptr<CompiledPlan>> Compile(
      const lowering::Plan& plan, absl::Span<const Kernel> kernels) override {
    return cpu_->Compile(plan, kernels);
  }

  const void* space() const override { return nullptr; }
  int64_t alignment() const override { return cpu_->allocator().alignment(); }
  absl::Status CheckRoom(int64_t /*bytes*/) const override {
    return absl::OkStatus();
  }
  absl::StatusOr<Allocation> Allocate(int64_t bytes,
                                      std::string_view purpose) const override {
    Allocation memory = cpu_->allocator().Allocate(bytes, purpose).value();
    if (purpose.find("weights") == std::string_view::npos) return memory;
    held_ += bytes;
    return Allocation(memory.get(), [memory, bytes, &held = held_](std::byte*) {
      held -= bytes;
    });
  }

 private:
  std::atomic<int64_t>& held_;
  std::shared_ptr<Backend> cpu_;
};

class WeightStoreTest : public testing::Test {
 protected:
  static constexpr int64_t kWidth = 64;

  // Its weights are packed, joined and packed, and packed for a convolution.
  static Program Model(int64_t rows, int seed) {
    Builder b;
    const auto weights = [&](Shape shape) {
      return b.Constant(SmallIntegers({kF32, std::move(shape)}, ++seed));
    };
    const Tensor x = b.Input("x", {kF32, {rows, 2 * kWidth}});
    const Tensor left = weights({2 * kWidth, kWidth});
    const Tensor joined = Concat({left, weights({2 * kWidth, kWidth})}, 1);
    b.Output("joined", MatMul(x, joined));
    b.Output("transposed",
             MatMul(x, Transpose(weights({kWidth, 2 * kWidth}), {1, 0})));
    b.Output("convolved",
             Conv(Reshape(x, {1, 16, rows, 8}), weights({3, 16, 1, 3})));
    return b.Build().value();
  }

  Session Open(const Program& program, const SessionOptions& options = {}) {
    return SessionFactory::Create(program, options,
                                  std::make_shared<CountedCpu>(held_, options))
        .value();
  }

  // Against the reference interpreter.
  static absl::Status CheckResults(const Program& program, Session session) {
    const Graph& main = program.main();
    const conformance::Action run = {
        .given = {SmallIntegers(main.type(main.inputs[0].value))}};
    return Check(conformance::WithExpectations({"model", program, {run}}),
                 std::move(session));
  }

  std::atomic<int64_t> held_ = 0;  // Of weights.
};

TEST_F(WeightStoreTest, HoldsOneCopyWhateverTheSizesAndOptions) {
  std::optional<Session> first = Open(Model(40, 1), {.threads = 1});
  const int64_t once = held_;
  EXPECT_EQ(once, first->memory().weight_bytes);
  std::vector<std::pair<Program, Session>> others;
  for (const int64_t rows : {1, 3, 7, 40}) {
    const Program program = Model(rows, 1);
    others.emplace_back(program,
                        Open(program, {.threads = 2,
                                       .effort = scheduler::Effort::kMax,
                                       .memory_budget = 1 << 20}));
    EXPECT_EQ(held_, once) << rows << " rows";
  }
  first.reset();
  EXPECT_EQ(held_, once);
  for (auto& [program, session] : others)
    EXPECT_THAT(CheckResults(program, std::move(session)), Succeeds());
  EXPECT_EQ(held_, 0);
}

TEST_F(WeightStoreTest, TellsApartOtherValuesAndOtherUsesOfTheSame) {
  const Session first = Open(Model(4, 1));
  EXPECT_THAT(CheckResults(Model(4, 100), Open(Model(4, 100))), Succeeds());

  const Array square = SmallIntegers({kF32, {2 * kWidth, 2 * kWidth}});
  std::vector<Session> alive;
  for (int use = 0; use < 5; ++use) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {4, 2 * kWidth}});
    const Tensor w = b.Constant(square);
    const std::vector<Tensor> uses = {
        MatMul(x, w), MatMul(x, Transpose(w, {1, 0})), MatMul(x, w * 2),
        MatMul(x, w * 3),
        Conv(Reshape(x, {4, 2 * kWidth, 1}),
             Reshape(w, {2 * kWidth, 2 * kWidth, 1}))};
    b.Output("y", uses[use]);
    const Program program = b.Build().value();
    alive.push_back(Open(program));
    EXPECT_THAT(CheckResults(program, Open(program)), Succeeds()) << use;
  }
}

TEST_F(WeightStoreTest, SharesMostWeightsButKeepsNoneAliveForAFew) {
  const auto sum = [](const std::vector<int>& seeds) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {4, kWidth}});
    Tensor y = x;
    for (const int seed : seeds)
      y = y +
          MatMul(x, b.Constant(SmallIntegers({kF32, {kWidth, kWidth}}, seed)));
    b.Output("y", y);
    return b.Build().value();
  };
  std::optional<Session> base = Open(sum({1, 2, 3, 4}));
  const int64_t each = held_ / 4;
  Session tuned = Open(sum({1, 2, 3, 5}));
  EXPECT_EQ(held_, 5 * each);
  EXPECT_THAT(CheckResults(sum({1, 2, 3, 5}), std::move(tuned)), Succeeds());
  std::optional<Session> other = Open(sum({1, 6}));
  base = Open(sum({7, 7, 7}));
  EXPECT_EQ(held_, 5 * each);
  other = Open(sum({7}));
  base.reset();
  EXPECT_EQ(held_, each);
}

TEST_F(WeightStoreTest, SessionsThatAreCreatedAtOnceShareToo) {
  const Program program = Model(8, 1);
  std::vector<std::optional<Session>> sessions(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(sessions.size());
    for (std::optional<Session>& session : sessions) {
      threads.emplace_back([&] { session = Open(program, {.threads = 1}); });
    }
  }
  EXPECT_EQ(held_, sessions[0]->memory().weight_bytes);
  for (std::optional<Session>& session : sessions)
    EXPECT_THAT(CheckResults(program, *std::move(session)), Succeeds());
}

TEST_F(WeightStoreTest, KnowsAFileThatIsLoadedTwiceUntilItIsRewritten) {
  const std::string path = testing::TempDir() + "store.npy";
  const TensorType type = {kF32, {256, 128}};
  const auto product = [](const Array& weights) {
    Builder b;
    b.Output("y", MatMul(b.Input("x", {kF32, {2, 256}}), b.Constant(weights)));
    return b.Build().value();
  };
  ASSERT_THAT(SaveNpy(SmallIntegers(type, 1), path), Succeeds());
  const Session first = Open(product(LoadNpy(path).value()));
  const Session second = Open(product(LoadNpy(path).value()));
  EXPECT_EQ(held_, type.byte_size());

  // Only the first write through a mapping changes the file's times.
  const int file = open(path.c_str(), O_RDWR);
  const size_t size = std::filesystem::file_size(path);
  auto* mapped = static_cast<std::byte*>(
      mmap(nullptr, size, PROT_WRITE | PROT_READ, MAP_SHARED, file, 0));
  std::vector<Session> alive;
  for (const int seed : {2, 3}) {
    const Array changed = SmallIntegers(type, seed);
    std::ranges::copy(changed.bytes(), mapped + size - type.byte_size());
    EXPECT_THAT(
        CheckResults(product(changed), Open(product(LoadNpy(path).value()))),
        Succeeds());
    alive.push_back(Open(product(LoadNpy(path).value())));
  }
  munmap(mapped, size);
  close(file);
}

TEST_F(WeightStoreTest, NeverLendsOneProgramsArraysToAnother) {
  const TensorType type = {kF32, {kWidth}};
  const auto sum = [&](const Array& bias) {
    Builder b;
    b.Output("y", b.Input("x", type) + b.Constant(bias));
    return b.Build().value();
  };
  const Array values = SmallIntegers(type);
  std::vector<std::byte> lent(values.bytes().begin(), values.bytes().end());
  std::optional<Session> first = Open(
      sum(Array::Share(type, {lent.data(), [](const std::byte*) {}}).value()));
  Session second = Open(sum(values));
  first.reset();
  std::ranges::fill(lent, std::byte{0});
  EXPECT_THAT(CheckResults(sum(values), std::move(second)), Succeeds());
}

TEST_F(WeightStoreTest, WeightsThatCouldNotBeReadAreNotShared) {
  const Array values = SmallIntegers({kF32, {kWidth, kWidth}});
  const auto product = [&](const absl::Status& outcome) {
    const auto read = [&values, outcome](absl::Span<std::byte> target) {
      if (outcome.ok()) std::ranges::copy(values.bytes(), target.begin());
      return outcome;
    };
    Builder b;
    b.Output("y", MatMul(b.Input("x", values.type()),
                         b.Constant(internal::Deferred::Make(
                             values.type(), read, nullptr, "one place"))));
    return b.Build().value();
  };
  for (int round = 0; round < 20; ++round) {
    const std::jthread failing([&] {
      Session::Create(product(absl::DataLossError("bad disk"))).IgnoreError();
    });
    const Program program = product(absl::OkStatus());
    EXPECT_THAT(CheckResults(program, Open(program)), Succeeds());
  }
  EXPECT_FALSE(Session::Create(product(absl::DataLossError("bad disk"))).ok());
}

}  // namespace
}  // namespace sluice
