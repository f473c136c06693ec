// Hand-made fused steps over shapes and strides that reach every tiling,
// against an evaluator that works one element at a time.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/backends/cpu/fused/fused_kernel.h"
#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/lowering/plan/fused_step.h"

namespace sluice::cpu {
namespace {

using lowering::BufferId;
using lowering::FusedStep;
using lowering::Instruction;
using lowering::Strides;
using enum Instruction::Kind;
using enum ScalarFunction;

// A step over f32 tensors of small whole numbers, whose results are exact.
class Sample {
 public:
  Sample(const Shape& extents, int reduced_rank, int seed) : random_(seed) {
    step_.extents = extents;
    step_.reduced_rank = reduced_rank;
  }

  const FusedStep& step() const { return step_; }
  const std::vector<float>& loaded(int index) const { return buffers_[index]; }

  // Row-major if `plain`, and else with axes shuffled, reversed or broadcast.
  int Load(bool plain, int32_t offset = Instruction::kNone) {
    step_.loads.push_back(NewOperand(step_.rank(), plain, !plain));
    for (float& x : buffers_.back()) x = static_cast<float>(random_() % 5) - 2;
    return Add({.kind = kLoad,
                .arguments = {offset, -1, -1},
                .index = static_cast<int32_t>(step_.loads.size()) - 1});
  }
  // An i64 from 0 to kSlack that varies along some axes.
  int Offset() {
    Strides& weights = step_.index_weights.emplace_back();
    for (int i = 0; i < step_.rank(); ++i) weights.push_back(random_() % 2);
    const int index =
        Add({.kind = kIndex,
             .dtype = kI64,
             .index = static_cast<int32_t>(step_.index_weights.size()) - 1});
    return Apply(kRem, index, Add({.dtype = kI64, .bits = kSlack}));
  }
  int Constant(float value) {
    return Add({.bits = std::bit_cast<uint32_t>(value)});
  }
  int Apply(ScalarFunction function, int a, int b) {
    return Add({.kind = kScalar,
                .dtype = step_.code[a].dtype,
                .arguments = {a, b, -1},
                .function = function});
  }
  int Reduce(Combiner combiner, int x) {
    return Add(
        {.kind = kReduce, .arguments = {x, -1, -1}, .combiner = combiner});
  }
  void Store(int result, bool per_row, bool plain) {
    step_.stores = {
        {NewOperand(per_row ? step_.kept_rank() : step_.rank(), plain, false),
         result}};
    if (!plain) step_.store_offset = Add({.dtype = kI64, .bits = 3});
  }

  // The stored tensor, with the untouched elements around it.
  std::vector<float> Run(int threads) const {
    std::vector<std::vector<float>> buffers = buffers_;
    buffers.emplace_back(FusedWorkspaceBytes(step_) / sizeof(float));
    Context context;
    for (std::vector<float>& buffer : buffers) {
      context.buffers.push_back(reinterpret_cast<std::byte*>(buffer.data()));
    }
    CompileFused(step_, {BufferId(buffers_.size())}, threads)->Run(context);
    return buffers[buffers_.size() - 1];
  }

  std::vector<float> Expected() const {
    std::vector<float> stored = buffers_.back();
    const int64_t length = step_.row_length();
    const int64_t shift = step_.store_offset == Instruction::kNone ? 0 : 3;
    for (int64_t row = 0; row < step_.row_count(); ++row) {
      std::vector<std::vector<double>> values;
      values.reserve(step_.code.size());
      for (const Instruction& instruction : step_.code) {
        values.push_back(Evaluate(instruction, values, row * length, length));
      }
      for (int64_t i = 0; i < length; ++i) {
        stored[IndexIn(step_.store(), row * length + i) + shift] =
            static_cast<float>(values[step_.store().value][i]);
      }
    }
    return stored;
  }

 private:
  static constexpr int kSlack = 5;

  int Add(const Instruction& instruction) {
    step_.code.push_back(instruction);
    return static_cast<int>(step_.code.size()) - 1;
  }

  lowering::Operand NewOperand(int rank, bool plain, bool may_broadcast) {
    std::vector<int> inner_first(rank);
    std::iota(inner_first.rbegin(), inner_first.rend(), 0);
    if (!plain) std::ranges::shuffle(inner_first, random_);
    lowering::Operand operand = {
        {BufferId(buffers_.size())}, kF32, Strides(step_.rank())};
    int64_t size = 1;
    for (const int axis : inner_first) {
      if (may_broadcast && random_() % 3 == 0) continue;
      const bool reversed = !plain && random_() % 6 == 0;
      operand.strides[axis] = reversed ? -size : size;
      if (reversed)
        operand.address.offset += 4 * size * (step_.extents[axis] - 1);
      size *= step_.extents[axis];
    }
    buffers_.emplace_back(size + kSlack, -99);
    return operand;
  }

  int64_t Dot(const Strides& weights, int64_t element) const {
    int64_t sum = 0;
    for (int axis = step_.rank() - 1; axis >= 0; --axis) {
      sum += element % step_.extents.data()[axis] * weights.data()[axis];
      element /= step_.extents.data()[axis];
    }
    return sum;
  }

  int64_t IndexIn(const lowering::Operand& operand, int64_t element) const {
    return operand.address.offset / 4 + Dot(operand.strides, element);
  }

  std::vector<double> Evaluate(const Instruction& op,
                               const std::vector<std::vector<double>>& values,
                               int64_t first, int64_t length) const {
    const auto argument = [&](int k) {
      return op.arguments[k] < 0 ? nullptr : values[op.arguments[k]].data();
    };
    const double* a = argument(0);
    const double* b = argument(1);
    std::vector<double> out(length, static_cast<double>(op.bits));
    if (op.kind == kReduce) {
      out.assign(length, op.combiner == Combiner::kSum
                             ? std::accumulate(a, a + length, 0.0)
                             : *std::max_element(a, a + length));
    }
    for (int64_t i = 0; i < length; ++i) {
      if (op.kind == kLoad) {
        const lowering::Operand& load = step_.loads[op.index];
        const int64_t offset = a == nullptr ? 0 : static_cast<int64_t>(a[i]);
        out[i] = buffers_[op.index][IndexIn(load, first + i) + offset];
      } else if (op.kind == kIndex) {
        out[i] =
            static_cast<double>(Dot(step_.index_weights[op.index], first + i));
      } else if (op.kind == kScalar) {
        out[i] = op.function == kSub   ? static_cast<float>(a[i] - b[i])
                 : op.function == kMax ? std::max(a[i], b[i])
                 : op.function == kMul ? a[i] * b[i]
                                       : std::fmod(a[i], b[i]);
      }
    }
    return out;
  }

  std::minstd_rand random_;
  FusedStep step_;
  std::vector<std::vector<float>> buffers_;  // The loads, then the store.
};

enum class Pattern : uint8_t { kMap, kOneReduction, kPasses };

Sample Make(Pattern pattern, const Shape& extents, int reduced_rank, int seed) {
  Sample sample(extents, reduced_rank, seed + 1);
  const bool plain = seed == 0;
  const int x = sample.Load(seed < 2);
  const int y =
      seed % 2 == 1 ? sample.Load(false, sample.Offset()) : sample.Load(plain);
  int value = sample.Apply(kMul, x, y);
  if (pattern == Pattern::kOneReduction) {
    value = sample.Reduce(seed == 2 ? Combiner::kMax : Combiner::kSum, value);
  } else if (pattern == Pattern::kPasses) {
    const int shifted =
        sample.Apply(kSub, value, sample.Reduce(Combiner::kMax, y));
    value = sample.Apply(kSub, shifted, sample.Reduce(Combiner::kSum, shifted));
  }
  sample.Store(value, pattern == Pattern::kOneReduction, seed < 2);
  return sample;
}

void Check(Pattern pattern, const Shape& extents, int reduced_rank) {
  const int seeds = ElementCount(extents) > 20'000 ? 2 : 8;
  for (int seed = 0; seed < seeds; ++seed) {
    const Sample sample = Make(pattern, extents, reduced_rank, seed);
    const std::vector<float> expected = sample.Expected();
    for (const int threads : {1, 3}) {
      EXPECT_TRUE(sample.Run(threads) == expected)
          << ShapeToString(extents) << " reducing " << reduced_rank << ", seed "
          << seed << ", " << threads << " threads";
    }
  }
}

std::vector<Shape> Shapes() {
  return {{2},         {37},        {2500},       {9000},       {700, 3},
          {3, 700},    {45, 67},    {2, 2100},    {600, 18},    {5, 2, 130},
          {9, 17, 33}, {130, 2, 2}, {2, 3, 1100}, {7, 20, 3, 3}};
}

TEST(Fused, Maps) {
  Check(Pattern::kMap, {}, 0);
  for (const Shape& shape : Shapes()) Check(Pattern::kMap, shape, 0);
}

TEST(Fused, OneReduction) {
  for (const Shape& shape : Shapes()) {
    for (int rank = 1; rank <= shape.size(); ++rank) {
      Check(Pattern::kOneReduction, shape, rank);
    }
  }
}

TEST(Fused, ReductionsThatFeedElements) {
  for (const Shape& shape : Shapes()) {
    for (int rank = 1; rank <= shape.size(); ++rank) {
      Check(Pattern::kPasses, shape, rank);
    }
  }
}

TEST(Fused, LongExpressionsThatReuseTheirValues) {
  for (int seed = 1; seed <= 12; ++seed) {
    std::minstd_rand random(seed);
    Sample sample(seed % 2 == 0 ? Shape{7, 203} : Shape{41, 32}, seed % 3 == 0,
                  seed);
    std::vector<int> values = {sample.Load(true), sample.Load(seed < 3),
                               sample.Load(false)};
    for (int i = 0; i < 90; ++i) {
      const int a = values[random() % values.size()];
      const int b = i % 7 == 0 ? a : values.back();
      int value =
          i % 2 == 0 ? sample.Apply(kSub, a, b) : sample.Apply(kMax, b, a);
      if (i == 40 && seed % 3 == 0)
        value = sample.Reduce(Combiner::kMax, value);
      if (i % 7 == 0 || i == 40)
        value =
            sample.Apply(kSub, value, values[i == 40 ? 0 : values.size() - 1]);
      values.push_back(value);
    }
    sample.Store(values.back(), false, true);
    EXPECT_TRUE(sample.Run(1) == sample.Expected()) << "seed " << seed;
  }
}

TEST(Fused, AStepBeyondTheCacheIsPrefetchedAndStreamedAndStillRight) {
  // One chain that is streamed, then three calls with prefetches between.
  for (const auto& [count, function] :
       {std::pair(8'400'003, kMul), std::pair(2'200'003, kRem)}) {
    Sample sample({count}, 0, 1);
    const int x = sample.Load(true);
    const int y = sample.Apply(function, x, sample.Constant(3));
    const int shifted = sample.Apply(kSub, y, sample.Constant(2));
    sample.Store(sample.Apply(kSub, shifted, sample.Constant(-1)), false, true);
    const std::vector<float> stored = sample.Run(3);
    const float* in = sample.loaded(0).data();
    const float* out = stored.data();
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; ++i)
      wrong += out[i] != (function == kMul ? 3 * in[i] : in[i]) - 1;
    EXPECT_EQ(wrong, 0) << count;
  }
}

TEST(Fused, FewLongRowsAreSplit) {
  for (const Shape& shape : {Shape{140'001}, Shape{3, 132'000}}) {
    const Sample sample = Make(Pattern::kOneReduction, shape, 1, 0);
    EXPECT_GT(ChooseTiling(sample.step()).chunks, 1);
    Check(Pattern::kOneReduction, shape, 1);
  }
}

}  // namespace
}  // namespace sluice::cpu
