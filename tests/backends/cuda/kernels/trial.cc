#include "sluice/tests/backends/cuda/kernels/trial.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/tests/backends/cuda/kernels/evaluate_step.h"
#include "sluice/tests/backends/cuda/shim/shim.h"
#include "sluice/tests/reference/compare.h"

namespace sluice::cuda {
namespace {

using lowering::Instruction;
using lowering::Strides;
using lowering::View;
using enum Instruction::Kind;

lowering::Address WorkspaceOf(const Trial& trial) {
  return {.buffer = lowering::BufferId(std::ssize(trial.buffers))};
}

void RunAndCompare(const Trial& trial,
                   const std::vector<KernelLaunch>& launches,
                   const std::vector<HostKernel>& module) {
  const std::vector<Array> expected = EvaluateStep(trial.work, trial.buffers);
  for (bool reverse : {false, true}) {
    std::vector<Array> buffers = trial.buffers;
    buffers.push_back(
        Array::Zeros({kU8, {WorkspaceBytes(trial.work, trial.chip)}}).value());
    buffers.back().Fill(uint8_t{0x7f});
    std::vector<std::pair<std::byte*, std::byte*>> ranges;
    for (Array& buffer : buffers) {
      const absl::Span<std::byte> bytes = buffer.mutable_bytes();
      ranges.emplace_back(bytes.begin(), bytes.end());
    }
    const auto inside = [&](const void* address, size_t size, bool /*write*/) {
      const auto* first = static_cast<const std::byte*>(address);
      for (size_t i = 0; i < ranges.size(); ++i) {
        if (first >= ranges[i].first && first + size <= ranges[i].second) {
          return true;
        }
      }
      return false;
    };
    for (const KernelLaunch& launch : launches) {
      std::vector<std::byte*> pointers(launch.arguments.size());
      std::vector<void*> parameters;
      for (size_t i = 0; i < pointers.size(); ++i) {
        const lowering::Address& address = launch.arguments[i];
        pointers[i] = ranges[address.buffer.index()].first + address.offset;
        parameters.push_back(static_cast<void*>(&pointers[i]));
      }
      std::vector<uint64_t> numbers = launch.numbers;
      for (uint64_t& number : numbers) parameters.push_back(&number);
      const absl::Status status =
          std::ranges::find(module, launch.kernel.name, &HostKernel::name)
              ->Run({.blocks = launch.blocks,
                     .threads = launch.threads,
                     .parameters = parameters.data(),
                     .reverse = reverse,
                     .may_access = inside});
      ASSERT_TRUE(status.ok()) << status << "\n" << launch.kernel.source;
    }
    for (size_t i = 0; i < expected.size(); ++i) {
      if (buffers[i] == expected[i]) continue;
      const absl::Status status =
          reference::Compare(buffers[i], expected[i], trial.tolerance);
      ASSERT_TRUE(status.ok())
          << status << " in buffer " << i << " with reverse " << reverse << "\n"
          << launches.front().kernel.source;
    }
  }
}

std::vector<Kernel> CheckAsTheyAre(absl::Span<const Trial> trials) {
  std::vector<std::vector<KernelLaunch>> launches;
  std::map<std::string, Kernel> by_name;
  for (const Trial& trial : trials) {
    launches.push_back(
        GenerateLaunches(trial.work, WorkspaceOf(trial), trial.chip).value());
    for (const KernelLaunch& launch : launches.back()) {
      by_name[launch.kernel.name] = launch.kernel;
    }
  }
  std::vector<Kernel> kernels;
  kernels.reserve(by_name.size());
  for (const auto& [name, kernel] : by_name) kernels.push_back(kernel);
  const auto module = CompileForHost(ModuleSource(kernels));
  EXPECT_TRUE(module.ok()) << module.status();

  for (size_t i = 0; i < trials.size() && module.ok(); ++i) {
    const Trial& trial = trials[i];
    SCOPED_TRACE(trial.name);
    std::vector<std::string> shapes;
    for (const KernelLaunch& launch : launches[i]) {
      const std::string& name = launch.kernel.name;
      shapes.push_back(name.substr(0, name.rfind('_')));
      EXPECT_LE(launch.blocks, trial.chip.max_blocks);
    }
    if (!trial.shapes.empty()) {
      EXPECT_EQ(absl::StrJoin(shapes, " "), trial.shapes);
    }
    for (const std::string& text : trial.mentions) {
      EXPECT_THAT(launches[i].front().kernel.source, testing::HasSubstr(text));
    }
    RunAndCompare(trial, launches[i], **module);
  }
  return kernels;
}

}  // namespace

View Trial::AddView(DType dtype, const Shape& shape, const Strides& strides,
                    int64_t skip, int low, int high) {
  int64_t first = skip;
  int64_t count = skip + 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t reach = strides[axis] * (shape[axis] - 1);
    first -= std::min<int64_t>(reach, 0);
    count += std::abs(reach);
  }
  std::minstd_rand random(count + buffers.size());
  Array numbers = Array::Zeros({kI32, {count}}).value();
  for (int32_t& number : numbers.mutable_values<int32_t>()) {
    number = low + static_cast<int32_t>(random() % (high - low + 1));
  }
  buffers.push_back(numbers.Cast(dtype).value());
  return {.address = {lowering::BufferId(std::ssize(buffers) - 1),
                      first * ByteSize(dtype)},
          .dtype = dtype,
          .shape = shape,
          .strides = strides};
}

FusedTrial::FusedTrial(std::string name, Shape extents, int reduced_rank)
    : trial_{.name = std::move(name)},
      step_{.extents = std::move(extents), .reduced_rank = reduced_rank} {}

int32_t FusedTrial::Append(const Instruction& instruction) {
  step_.code.push_back(instruction);
  return static_cast<int32_t>(step_.code.size()) - 1;
}

int32_t FusedTrial::AppendLoad(const View& view, int32_t offset) {
  step_.loads.push_back({view.address, view.dtype, view.strides});
  return Append({.kind = kLoad,
                 .dtype = view.dtype,
                 .arguments = {offset, -1, -1},
                 .index = static_cast<int32_t>(step_.loads.size()) - 1});
}

int32_t FusedTrial::Load(DType dtype, Strides strides, int64_t skip) {
  if (strides.empty()) strides = lowering::RowMajorStrides(step_.extents);
  return AppendLoad(trial_.AddView(dtype, step_.extents, strides, skip));
}

int32_t FusedTrial::RowOffset(int64_t rows, int64_t pitch,
                              const Strides& index_strides) {
  const int32_t row = AppendLoad(trial_.AddView(
      kI64, step_.extents, index_strides, 0, 1, static_cast<int>(rows) - 1));
  return Apply(ScalarFunction::kMul, row, Constant(pitch));
}

View FusedTrial::AddTable(DType dtype, Strides strides, int64_t rows,
                          int64_t pitch) {
  Shape shape = step_.extents;
  shape.push_back(rows);
  strides.push_back(pitch);
  View view = trial_.AddView(dtype, shape, strides);
  view.strides.pop_back();
  return view;
}

int32_t FusedTrial::Gather(DType dtype, Strides strides, int64_t rows,
                           int64_t pitch, const Strides& index_strides) {
  const int32_t offset = RowOffset(rows, pitch, index_strides);
  return AppendLoad(AddTable(dtype, std::move(strides), rows, pitch), offset);
}

int32_t FusedTrial::Index(Strides weights) {
  step_.index_weights.push_back(std::move(weights));
  return Append(
      {.kind = kIndex,
       .dtype = kI64,
       .index = static_cast<int32_t>(step_.index_weights.size()) - 1});
}

int32_t FusedTrial::Constant(int64_t value) {
  return Append(
      {.kind = kConstant, .dtype = kI64, .bits = static_cast<uint64_t>(value)});
}

int32_t FusedTrial::Apply(ScalarFunction function, int32_t a, int32_t b) {
  return Append({.kind = kScalar,
                 .dtype = lowering::RegisterType(step_.code[a].dtype),
                 .arguments = {a, b, -1},
                 .function = function});
}

int32_t FusedTrial::Cast(DType dtype, int32_t a) {
  if (step_.code[a].dtype == dtype) return a;
  return Append({.kind = kCast, .dtype = dtype, .arguments = {a, -1, -1}});
}

int32_t FusedTrial::Reduce(Combiner combiner, int32_t a) {
  return Append({.kind = kReduce,
                 .dtype = lowering::RegisterType(step_.code[a].dtype),
                 .arguments = {a, -1, -1},
                 .combiner = combiner});
}

Trial FusedTrial::Finish(int32_t value, const lowering::Operand& store) {
  step_.stores.push_back({store, Cast(store.dtype, value)});
  trial_.work = step_;
  return trial_;
}

Trial FusedTrial::Store(int32_t value, DType dtype, Strides strides,
                        int64_t skip) {
  if (strides.empty()) strides = lowering::RowMajorStrides(step_.extents);
  return Finish(value,
                {trial_.AddView(dtype, step_.extents, strides, skip).address,
                 dtype, strides});
}

Trial FusedTrial::StorePerRow(int32_t value, DType dtype) {
  Strides strides = lowering::RowMajorStrides(
      {step_.extents.begin(), step_.extents.begin() + step_.kept_rank()});
  strides.resize(step_.rank());
  return Store(value, dtype, strides);
}

Trial FusedTrial::StoreOverFirstLoad(int32_t value) {
  return Finish(value, step_.loads.front());
}

Trial FusedTrial::StoreAtRunTimeRow(int32_t value, DType dtype, int64_t rows,
                                    int64_t pitch) {
  step_.store_offset = RowOffset(rows, pitch, Strides(step_.rank()));
  const View table =
      AddTable(dtype, lowering::RowMajorStrides(step_.extents), rows, pitch);
  return Finish(value, {table.address, dtype, table.strides});
}

std::vector<Kernel> CheckTrials(absl::Span<const Trial> trials) {
  std::vector<Trial> varying(trials.begin(), trials.end());
  for (Trial& trial : varying) {
    trial.name += ", where sizes vary";
    trial.chip.sizes_vary = true;
    trial.shapes.clear();
    trial.mentions.clear();
  }
  CheckAsTheyAre(varying);
  return CheckAsTheyAre(trials);
}

void CheckCompiles(absl::Span<const Kernel> kernels) {
  const auto nvrtc = OpenNvrtc();
  ASSERT_TRUE(nvrtc.ok()) << nvrtc.status();
  for (int architecture : {80, 90}) {
    const auto modules = CompileKernels(
        **nvrtc, kernels, {.architecture = architecture, .batch_size = 32});
    ASSERT_TRUE(modules.ok()) << modules.status();
    for (const CompiledModule& module : *modules) {
      EXPECT_TRUE(module.image.starts_with("\177ELF"));
    }
  }
}

}  // namespace sluice::cuda
