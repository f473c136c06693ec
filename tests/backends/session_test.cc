#include "sluice/backends/session.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "dlpack/dlpack.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/dlpack.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/testing.h"

namespace sluice {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

const TensorType& Pair() {
  static const auto* const kType = new TensorType{kF32, {2}};
  return *kType;
}

auto LacksMemory(std::string_view text) {
  return FailsWith(absl::StatusCode::kResourceExhausted, text);
}

Session SumAndProduct() {
  Builder b;
  const Tensor x = b.Input("x", Pair());
  const Tensor y = b.Input("y", Pair());
  b.Output("sum", x + y);
  b.Output("product", x * y);
  return SessionOf(b);
}

// Adds its input to a variable, and gives the total.
Session Accumulator() {
  Builder b;
  const Tensor total = b.Variable("total", Floats({10, 20}));
  total += b.Input("x", Pair());
  b.Output("total", total);
  return SessionOf(b);
}

// Needs a temporary of `count` floats.
Program Scans(int64_t count) {
  Builder b;
  const Tensor x = Broadcast(b.Input("x", {kF32, {}}), {count});
  b.Output("y", Max(CumSum(x, 0)));
  return std::move(b).Build().value();
}

TEST(Device, ParsesWhatItPrints) {
  for (const Device device : {Device::Cpu(), Device::Cuda(), Device::Cuda(3)}) {
    EXPECT_EQ(Device::Parse(device.ToString()).value(), device);
  }
  EXPECT_EQ(Device::Parse("cuda").value(), Device::Cuda(0));
  for (const char* text : {"", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda: 1",
                           "cuda:99999999999"}) {
    EXPECT_THAT(Device::Parse(text), IsRefused("expected cpu, cuda or cuda:N"));
  }
}

TEST(Session, TakesInputsInAnyOrderAndGivesOutputsInGraphOrder) {
  Session session = SumAndProduct();
  EXPECT_THAT(session.inputs(),
              ElementsAre(NamedType{"x", Pair()}, NamedType{"y", Pair()}));
  const Outputs outputs =
      session.Run({{"y", Floats({3, 4})}, {"x", Floats({1, 2})}}).value();
  EXPECT_THAT(std::vector(outputs.begin(), outputs.end()),
              ElementsAre(NamedArray{"sum", Floats({4, 6})},
                          NamedArray{"product", Floats({3, 8})}));
  EXPECT_EQ(outputs.Find("product").value(), outputs[1]);
  EXPECT_THAT(outputs.Find("z"),
              IsRefused(R"(no output "z"; its outputs are: "sum", "product")"));
}

TEST(Session, NamesBothSidesOfAWrongInput) {
  Session session = SumAndProduct();
  const Array x = Floats({1, 2});
  EXPECT_THAT(session.Run({{"x", x}, {"z\n", x}}),
              IsRefused(R"(no input "z\n"; its inputs are: "x", "y")"));
  EXPECT_THAT(session.Run({{"x", x}}),
              IsRefused(R"(input "y" (f32[2]) is missing)"));
  EXPECT_THAT(session.Run({{"x", x}, {"x", x}}), IsRefused("given twice"));
  EXPECT_THAT(session.Run({{"x", x}, {"y", Floats({1})}}),
              IsRefused(R"(input "y" must be f32[2], but got f32[1])"));
  EXPECT_THAT(session.Run({{"x", x.Cast(kI32).value()}, {"y", x}}),
              IsRefused("must be f32[2], but got i32[2]"));
}

TEST(Session, ChecksTheCallersBuffersBeforeItWritesAny) {
  Session session = SumAndProduct();
  std::vector<float> memory = {1, 2, 0, 0, 0, 0};
  const auto at = [&](int i) { return BufferView(&memory[i], Pair()); };
  const auto with_product = [&](const BufferView& product) {
    return session.RunInto({at(0), at(0)}, {at(2), product});
  };
  EXPECT_THAT(session.RunInto({at(0)}, {at(2), at(4)}),
              IsRefused("got 1 input buffers, but the program has 2"));
  EXPECT_THAT(with_product(at(3)),
              IsRefused(R"(output "product" overlaps output "sum")"));
  EXPECT_THAT(with_product(at(0)),
              IsRefused(R"(output "product" overlaps input)"));
  EXPECT_THAT(with_product({&memory[4], {kF32, {1, 2}}}),
              IsRefused("must be f32[2], but got f32[1,2]"));
  EXPECT_THAT(with_product({&std::as_const(memory)[4], Pair()}),
              IsRefused("read-only"));
  EXPECT_THAT(with_product({static_cast<void*>(nullptr), Pair()}),
              IsRefused("null"));
  EXPECT_THAT(with_product({reinterpret_cast<char*>(&memory[3]) + 3, Pair()}),
              IsRefused("misaligned"));
  EXPECT_THAT(with_product({&memory[4], Pair(), Device::Cuda(1)}),
              IsRefused("is on cuda:1, but the session is on cpu"));
  EXPECT_THAT(memory, ElementsAre(1, 2, 0, 0, 0, 0));

  EXPECT_THAT(with_product(at(4)), Succeeds());
  EXPECT_THAT(memory, ElementsAre(1, 2, 2, 4, 1, 4));
}

TEST(Session, ReadsAndWritesVariables) {
  Session session = Accumulator();
  EXPECT_EQ(session.ReadVariable("total").value(), Floats({10, 20}));
  ASSERT_THAT(session.Run({{"x", Floats({1, 2})}}), Succeeds());
  EXPECT_EQ(session.ReadVariable("total").value(), Floats({11, 22}));
  ASSERT_THAT(session.WriteVariable("total", Floats({0, 1})), Succeeds());
  EXPECT_EQ(session.Run({{"x", Floats({1, 2})}}).value()[0], Floats({1, 3}));

  EXPECT_THAT(session.ReadVariable("x"), IsRefused(R"(no variable "x")"));
  EXPECT_THAT(session.WriteVariable("total", Floats({1})),
              IsRefused(R"(variable "total" must be f32[2], but got f32[1])"));
}

TEST(Session, LoadsAfterWritesAndStoresAfterRunsOnly) {
  Builder b;
  const Tensor counts[] = {b.Variable("loads", Floats({0})),
                           b.Variable("stores", Floats({0}))};
  b.Variable("other", Floats({0}));
  {
    const InContext load(ExecutionContext::kLoadWeights);
    counts[0] += 1;
  }
  {
    const InContext store(ExecutionContext::kStoreWeights);
    counts[1] += 1;
  }
  Session session = SessionOf(b);
  const auto read = [&] {
    return std::vector{session.ReadVariable("loads")->values<float>()[0],
                       session.ReadVariable("stores")->values<float>()[0]};
  };
  EXPECT_THAT(read(), ElementsAre(0, 0));
  ASSERT_THAT(session.Run({}), Succeeds());
  ASSERT_THAT(session.Run({}), Succeeds());
  EXPECT_THAT(read(), ElementsAre(1, 1));
  ASSERT_THAT(session.WriteVariable("other", Floats({1})), Succeeds());
  EXPECT_THAT(read(), ElementsAre(1, 1));
  ASSERT_THAT(session.Run({}), Succeeds());
  // The store that is due must not undo the write.
  ASSERT_THAT(session.WriteVariable("stores", Floats({50})), Succeeds());
  EXPECT_THAT(read(), ElementsAre(2, 50));
}

TEST(Session, AForkStartsFromThePresentVariablesAndOutlivesItsParent) {
  std::optional<Session> parent = Accumulator();
  ASSERT_THAT(parent->Run({{"x", Floats({1, 1})}}), Succeeds());
  Session fork = parent->Fork().value();
  EXPECT_EQ(parent->Run({{"x", Floats({5, 5})}}).value()[0], Floats({16, 26}));
  parent.reset();
  EXPECT_EQ(fork.Run({{"x", Floats({1, 1})}}).value()[0], Floats({12, 22}));
}

TEST(Session, CallsFromSeveralThreadsTakeTurns) {
  Session session = Accumulator();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 500; ++i) {
        EXPECT_THAT(session.Run({{"x", Floats({1, 1})}}), Succeeds());
        const Array total = session.ReadVariable("total").value();
        EXPECT_EQ(total.values<float>()[0] + 10, total.values<float>()[1]);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(session.ReadVariable("total").value(), Floats({2010, 2020}));
}

TEST(Session, ForksRunSideBySide) {
  const TensorType type = {kF32, {128, 128}};
  Builder b;
  const Tensor x = b.Input("x", type);
  const Tensor w = b.Constant(SmallIntegers(type));
  b.Output("y", MatMul(Relu(MatMul(x, w)), w) + CumSum(x, 0) + CumSum(x, 1));
  Session parent = SessionOf(b);
  std::vector<std::jthread> threads;
  for (int seed = 1; seed <= 3; ++seed) {
    const Array input = SmallIntegers(type, seed);
    threads.emplace_back([input, expected = parent.Run({{"x", input}}).value(),
                          fork = parent.Fork().value()]() mutable {
      for (int i = 0; i < 20; ++i) {
        EXPECT_EQ(fork.Run({{"x", input}}).value()[0], expected[0]);
      }
    });
  }
}

TEST(Session, StaysInsideAnArenaOfExactlyThePlannedSize) {
  const Program program = Scans(1000);
  const int64_t bytes = Session::PlanMemory(program).value().arena_bytes;
  ASSERT_GE(bytes, 4000);
  Array memory = Array::Zeros({kU8, {64 + bytes + 64}}).value();
  memory.Fill(7);
  uint8_t* start = memory.mutable_values<uint8_t>().data() + 64;
  const BufferView arena(start, {kU8, {bytes}});

  Session session = Session::Create(program, {.arena = arena}).value();
  EXPECT_EQ(session.memory().arena_bytes, bytes);
  EXPECT_EQ(session.Run({{"x", Array::Scalar(2.0f)}}).value()[0],
            Array::Scalar(2000.0f));
  EXPECT_THAT(memory.values<uint8_t>().first(64), Each(7));
  EXPECT_THAT(memory.values<uint8_t>().last(64), Each(7));
  EXPECT_THAT(absl::MakeSpan(start, bytes), ::testing::Not(Each(7)));

  float y = 0;
  EXPECT_THAT(session.RunInto({{start + 8, {kF32, {}}}}, {{&y, {kF32, {}}}}),
              IsRefused(R"(input "x" overlaps the arena)"));
  const BufferView small(start, {kU8, {bytes - 1}});
  EXPECT_THAT(session.Fork(small), LacksMemory(absl::StrCat(bytes)));
  EXPECT_THAT(Session::Create(program, {.arena = small}),
              LacksMemory(absl::StrCat(bytes - 1)));
  EXPECT_THAT(session.Fork(BufferView(start + 4, {kU8, {bytes}})),
              IsRefused("multiple of 64"));
}

TEST(Session, RefusesWhatCannotFitAndNamesTheBytes) {
  EXPECT_THAT(Session::Create(Scans(1000), {.memory_budget = 100}),
              LacksMemory("100"));
  const Program huge = Scans(int64_t{1} << 41);
  const int64_t bytes = Session::PlanMemory(huge).value().arena_bytes;
  EXPECT_GE(bytes, int64_t{1} << 43);
  EXPECT_THAT(Session::Create(huge), LacksMemory(absl::StrCat(bytes)));
}

TEST(Session, RefusesBadOptions) {
  EXPECT_THAT(Session::Create(Scans(4), {.threads = -1}),
              IsRefused("thread count"));
  EXPECT_THAT(Session::Create(Scans(4), {.memory_budget = -1}),
              IsRefused("budget"));
}

TEST(DLPack, EveryDTypeComesBackAsItWent) {
  for (const DType dtype : kAllDTypes) {
    Array array = Array::Zeros({dtype, {2, 1, 3}}).value();
    for (const BufferView& view :
         {BufferView::Reading(array), BufferView::Writing(array),
          BufferView(array.bytes().data(), array.type(), Device::Cuda(2))}) {
      DLManagedTensorVersioned* tensor = ToDLPack(view);
      const BufferView back = FromDLPack(*tensor).value();
      tensor->deleter(tensor);
      EXPECT_EQ(back.data(), view.data());
      EXPECT_EQ(back.type(), view.type());
      EXPECT_EQ(back.device(), view.device());
      EXPECT_EQ(back.writable(), view.writable());
    }
  }
}

TEST(DLPack, AnEmptyTensorHasANullPointer) {
  const float data = 0;
  DLManagedTensorVersioned* tensor =
      ToDLPack(BufferView(&data, {kF32, {2, 0}}, Device::Cpu()));
  EXPECT_EQ(tensor->dl_tensor.data, nullptr);
  EXPECT_THAT(FromDLPack(*tensor), Succeeds());
  tensor->deleter(tensor);
}

TEST(DLPack, TakesOnlyContiguousAlignedTensors) {
  float data[8] = {};
  int64_t shape[] = {2, 1, 3};
  int64_t strides[] = {3, 99, 1};
  const DLTensor good = {data,  {kDLCPU, 0}, 3, {kDLFloat, 32, 1},
                         shape, strides,     8};
  EXPECT_EQ(FromDLPack(good).value().data(), &data[2]);
  EXPECT_EQ(FromDLPack(good).value().type(), (TensorType{kF32, {2, 1, 3}}));

  const auto changed = [&](auto change) {
    DLTensor tensor = good;
    change(tensor);
    return FromDLPack(tensor);
  };
  int64_t transposed[] = {1, 1, 2};
  EXPECT_THAT(changed([&](DLTensor& t) { t.strides = transposed; }),
              IsRefused("not contiguous: its strides are [1,1,2]"));
  EXPECT_THAT(changed([](DLTensor& t) { t.byte_offset = 2; }),
              IsRefused("misaligned"));
  EXPECT_THAT(changed([](DLTensor& t) { t.dtype.code = kDLComplex; }),
              IsRefused("dtype with code 5"));
  EXPECT_THAT(changed([](DLTensor& t) { t.device.device_type = kDLMetal; }),
              IsRefused("device type 8"));
  EXPECT_THAT(changed([](DLTensor& t) { t.ndim = -1; }), IsRefused("rank -1"));
  EXPECT_THAT(changed([](DLTensor& t) { t.data = nullptr; }),
              IsRefused("no data"));
}

}  // namespace
}  // namespace sluice
