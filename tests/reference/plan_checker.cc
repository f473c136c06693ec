#include "sluice/tests/reference/plan_checker.h"

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/reference/attention.h"
#include "sluice/tests/reference/dense.h"
#include "sluice/tests/reference/evaluate.h"
#include "sluice/tests/reference/plan_rules.h"
#include "sluice/tests/reference/replicas.h"

namespace sluice::reference {
namespace {

using lowering::Address;
using lowering::Instruction;
using lowering::RegisterType;
using lowering::Strides;
using lowering::View;
using BufferKind = lowering::Buffer::Kind;

int64_t Dot(const Index& index, const Strides& strides) {
  int64_t sum = 0;
  for (int i = 0; i < index.size(); ++i) sum += index[i] * strides[i];
  return sum;
}

Address Advance(Address address, DType dtype, int64_t elements) {
  return {address.buffer, address.offset + elements * ByteSize(dtype)};
}

View RowMajor(Address address, const TensorType& type) {
  Strides strides(type.rank(), 1);
  for (int i = type.rank() - 1; i > 0; --i) {
    strides[i - 1] = strides[i] * type.shape[i];
  }
  return {address, type.dtype, type.shape, strides};
}

const lowering::LibraryStep* AsLibraryStep(const auto& work) {
  if (const auto* step = std::get_if<lowering::MatMulStep>(&work)) return step;
  return std::get_if<lowering::ConvStep>(&work);
}

// Runs one step, and keeps the bytes that it touched.
class StepRun {
 public:
  StepRun(const lowering::Plan& plan, const Host& host, ShadowMemory& memory)
      : plan_(plan), host_(host), memory_(memory) {}

  absl::Status Run(const lowering::Step& step) {
    ByteSet workspace;
    memory_.Reserve(step.workspace, step.workspace_bytes, workspace);
    std::visit([&](const auto& work) { Do(work); }, step.work);
    SLUICE_RETURN_IF_ERROR(status_);
    SLUICE_RETURN_IF_ERROR(memory_.fault());
    memory_.Release(step.workspace, step.workspace_bytes);

    reads_.Normalize();
    if (!writes_.Normalize()) {
      return FailedPrecondition("it writes an element twice");
    }
    if (writes_.Overlaps(reads_)) {
      return FailedPrecondition("it overwrites what it has yet to read");
    }
    reads_.Add(other_reads_);
    writes_.Add(other_writes_);
    writes_.Add(workspace);
    reads_.Normalize();
    writes_.Normalize();
    return absl::OkStatus();
  }

  void RunBlock(const lowering::Block& block) {
    const std::vector<std::vector<bool>> ancestors = Ancestors(block);
    std::vector<StepRun> runs(block.steps.size(),
                              StepRun(plan_, host_, memory_));
    auto name = [&](int i) {
      return absl::StrCat("step ", i, " ", Quoted(block.steps[i].name));
    };
    for (int i = 0; i < runs.size() && status_.ok(); ++i) {
      status_ = runs[i].Run(block.steps[i]);
      for (int j = 0; j < i && status_.ok(); ++j) {
        if (ancestors[i][j] || !runs[i].ConflictsWith(runs[j])) continue;
        status_ = FailedPrecondition("it races with ", name(j));
      }
      if (!status_.ok()) status_ = Annotate(status_, name(i));
      other_reads_.Add(runs[i].reads_);
      other_writes_.Add(runs[i].writes_);
      uses_host_ |= runs[i].uses_host_;
      starts_collective_ |= runs[i].starts_collective_;
    }
  }

  Dense Load(const View& view) { return Load(view, reads_); }
  const absl::Status& status() const { return status_; }

 private:
  bool ConflictsWith(const StepRun& other) const {
    return (uses_host_ && other.uses_host_) ||
           (starts_collective_ && other.starts_collective_) ||
           writes_.Overlaps(other.writes_) || writes_.Overlaps(other.reads_) ||
           reads_.Overlaps(other.writes_);
  }

  Dense Load(const View& view, ByteSet& touched) {
    return Dense::Generate(view.type(), [&](const Index& at) {
      return memory_.Read(
          Advance(view.address, view.dtype, Dot(at, view.strides)), view.dtype,
          touched);
    });
  }

  void Store(const View& view, const Dense& dense) {
    ForEachIndex(view.shape, [&](const Index& at) {
      memory_.Write(Advance(view.address, view.dtype, Dot(at, view.strides)),
                    view.dtype, dense[at], writes_);
    });
  }

  // The value of one instruction at every coordinate of the step.
  Dense Compute(const lowering::FusedStep& step, const Instruction& self,
                const std::vector<Dense>& values) {
    std::vector<Dense> arguments;
    for (int32_t argument : self.arguments) {
      if (argument != Instruction::kNone) arguments.push_back(values[argument]);
    }
    TensorType type = {RegisterType(self.dtype), step.extents};
    switch (self.kind) {
      case Instruction::Kind::kLoad: {
        const lowering::Operand& load = step.loads[self.index];
        const auto is_over_load = [&](const lowering::Store& store) {
          return load.address == store.address &&
                 load.strides == store.strides &&
                 ByteSize(load.dtype) == ByteSize(store.dtype);
        };
        const bool in_place = std::ranges::any_of(step.stores, is_over_load) &&
                              arguments.empty() &&
                              step.store_offset == Instruction::kNone;
        return Dense::Generate(type, [&](const Index& at) {
          const auto further =
              static_cast<int64_t>(arguments.empty() ? 0 : arguments[0][at]);
          return memory_.Read(Advance(load.address, load.dtype,
                                      Dot(at, load.strides) + further),
                              load.dtype, in_place ? other_reads_ : reads_);
        });
      }
      case Instruction::Kind::kConstant:
        return {{type.dtype, {}}, {LoadNumber(type.dtype, &self.bits)}};
      case Instruction::Kind::kIndex:
        return Dense::Generate(type, [&](const Index& at) {
          return Dot(at, step.index_weights[self.index]);
        });
      case Instruction::Kind::kScalar:
        return Evaluate(prim::Elementwise{self.function}, arguments, type);
      case Instruction::Kind::kCast:
        return Evaluate(prim::Cast{self.dtype}, arguments, type);
      case Instruction::Kind::kReduce:
        break;
    }
    arguments[0] = Evaluate(prim::Broadcast{}, arguments, type);
    prim::Reduce reduce = {.combiner = self.combiner};
    for (int i = type.rank() - step.reduced_rank; i < type.rank(); ++i) {
      reduce.axes.push_back(i);
      type.shape[i] = 1;
    }
    return Evaluate(reduce, arguments, type);
  }

  std::vector<Dense> ComputeAll(const lowering::FusedStep& step) {
    std::vector<Dense> values;
    values.reserve(step.code.size());
    for (const Instruction& instruction : step.code) {
      values.push_back(Compute(step, instruction, values));
    }
    return values;
  }

  void Do(const lowering::FusedStep& step) {
    const std::vector<Dense> values = ComputeAll(step);
    for (const lowering::Store& store : step.stores) Do(step, store, values);
  }

  void Do(const lowering::FusedStep& step, const lowering::Store& given,
          const std::vector<Dense>& values) {
    View store = {given.address, given.dtype, step.extents, given.strides};
    if (step.store_offset != Instruction::kNone) {
      store.address =
          Advance(store.address, store.dtype,
                  static_cast<int64_t>(values[step.store_offset].elements[0]));
    }
    for (int i = 0; i < store.rank(); ++i) {
      if (store.strides[i] == 0) store.shape[i] = 1;
    }
    const Dense& result = values[given.value];
    for (Number value : result.elements) {
      if (std::isnan(value)) continue;
      if (Convert(value, result.type.dtype, store.dtype) == value) continue;
      status_ = FailedPrecondition("its result is not exact in ", store.dtype);
    }
    Store(store, result);
  }

  Dense LoadWeights(const lowering::LibraryStep& step) {
    return Load(step.packed
                    ? RowMajor(step.weights.address, step.weights.type())
                    : step.weights);
  }

  void Contract(const lowering::LibraryStep& step, const Dense& weights,
                const Primitive& primitive, int bias_axis) {
    const View& output = step.output;
    const auto& [bias, residual, relu, clamp, rescale] = step.epilogue;
    // That of the epilogue's operands, which changes with a rescaling.
    DType stored = rescale ? kI32 : output.dtype;
    TensorType type = {IsFloat(stored) ? RegisterType(stored) : stored,
                       output.shape};
    Dense result = Evaluate(primitive, {Load(step.input), weights}, type);
    auto apply = [&](ScalarFunction function, Address address,
                     const Strides& strides, ByteSet& touched) {
      Dense term = Load({address, stored, output.shape, strides}, touched);
      term.type = type;
      result = Evaluate(prim::Elementwise{function}, {result, term}, type);
    };
    auto by_channel = [&](ScalarFunction function, Address address,
                          int64_t stride) {
      Strides strides(type.rank());
      strides[bias_axis] = stride;
      apply(function, address, strides, reads_);
    };
    if (bias) by_channel(ScalarFunction::kAdd, *bias, 1);
    if (residual) {
      apply(ScalarFunction::kAdd, *residual, output.strides,
            *residual == output.address ? other_reads_ : reads_);
    }
    if (rescale) {
      type.dtype = stored = kF32;
      result = Evaluate(prim::Cast{kF32}, {result}, type);
      by_channel(ScalarFunction::kMul, rescale->scale, rescale->scale_stride);
      if (rescale->offset)
        by_channel(ScalarFunction::kAdd, *rescale->offset, 1);
    }
    if (relu) {
      result =
          Evaluate(prim::Elementwise{ScalarFunction::kRelu}, {result}, type);
    }
    auto with_scalar = [&](ScalarFunction function, double value) {
      const Dense scalar =
          Dense::Of(Array::Scalar(value).Cast(type.dtype).value());
      result = Evaluate(prim::Elementwise{function}, {result, scalar}, type);
    };
    if (rescale && rescale->zero) {
      result =
          Evaluate(prim::Elementwise{ScalarFunction::kRound}, {result}, type);
      with_scalar(ScalarFunction::kAdd, *rescale->zero);
    }
    if (clamp) {
      with_scalar(ScalarFunction::kMax, clamp->floor);
      with_scalar(ScalarFunction::kMin, clamp->ceiling);
    }
    Store(output, Evaluate(prim::Cast{output.dtype}, {result}, output.type()));
  }

  void Do(const lowering::MatMulStep& step) {
    Contract(step, LoadWeights(step), prim::MatMul{}, step.output.rank() - 1);
  }

  void Do(const lowering::ConvStep& step) {
    Contract(step, LoadWeights(step), prim::Conv{step.sliding, step.groups}, 1);
  }

  void Do(const lowering::BlockMatMulStep& step) {
    std::vector<Dense> blocks = {Load(step.weights), Load(step.scales)};
    if (step.zeros) blocks.push_back(Load(*step.zeros));
    const int64_t depth = step.input.shape[1];
    const int64_t columns = step.output.shape[1];
    const Dense matrix =
        Evaluate(prim::Dequantize{step.bits}, blocks, {kF32, {columns, depth}});
    Contract(
        step,
        Evaluate(prim::Transpose{{1, 0}}, {matrix}, {kF32, {depth, columns}}),
        prim::MatMul{}, 1);
  }

  void Do(const lowering::PoolStep& step) {
    Store(step.output,
          Evaluate(step.pool, {Load(step.input)}, step.output.type()));
  }

  void Do(const lowering::PackStep& step) {
    const View& weights = AsLibraryStep(step.consumer)->weights;
    Store(RowMajor(step.destination, weights.type()), Load(weights));
  }

  void Do(const lowering::ScanStep& step) {
    const TensorType type = {step.dtype, {step.outer, step.length, step.inner}};
    Store(RowMajor(step.output, type),
          Evaluate(prim::Scan{step.combiner, 1, step.reverse},
                   {Load(RowMajor(step.input, type))}, type));
  }

  void Do(const lowering::SortStep& step) {
    const TensorType type = {kI64, {step.rows, step.count}};
    Store(RowMajor(step.output, type),
          Evaluate(prim::ArgSort{1, step.count, step.descending},
                   {Load(RowMajor(step.input,
                                  {step.dtype, {step.rows, step.length}}))},
                   type));
  }

  void Do(const lowering::ScatterStep& step) {
    Store(step.target, Evaluate(prim::Scatter{step.axis, step.combiner},
                                {Load(step.target, other_reads_),
                                 Load(step.indices), Load(step.updates)},
                                step.target.type()));
  }

  AttentionInputs InputsOf(const lowering::AttentionOperands& step) {
    return {Load(step.query), Load(step.key), Load(step.value),
            step.bias ? ComputeAll(*step.bias).back() : Dense{{kF32, {}}, {0}},
            step.rule};
  }

  void Do(const lowering::AttentionStep& step) {
    Store(step.output, AttentionOutput(InputsOf(step)));
  }

  void Do(const lowering::AttentionGradientStep& step) {
    const auto [query, key, value] =
        AttentionGradients(InputsOf(step), Load(step.output_gradient));
    Store(step.query_gradient, query);
    Store(step.key_gradient, key);
    Store(step.value_gradient, value);
  }

  void Do(const lowering::FetchStep& step) {
    const int64_t piece = step.length * step.inner_bytes;
    ForEachIndex({step.outer, step.count}, [&](const Index& at) {
      const auto start = static_cast<int64_t>(
          step.starts
              ? memory_.Read(Advance(*step.starts, kI64, at[1]), kI64, reads_)
              : 0);
      if (start < 0 || start + step.length > step.extent)
        memory_.Fail(FailedPrecondition("it starts at ", start));
      memory_.Fetch(
          Advance(step.source, kU8,
                  (at[0] * step.extent + start) * step.inner_bytes),
          Advance(step.destination, kU8, (at[0] * step.count + at[1]) * piece),
          piece, writes_);
    });
  }

  void Do(const lowering::LaunchStep& /*step*/) {
    status_ = absl::UnimplementedError("the checker runs no user's kernel");
  }

  void Do(const lowering::TransferStep& step) {
    uses_host_ = true;
    const HostStream& stream = plan_.streams[step.stream];
    // As a backend takes it: by its address alone.
    const View item = RowMajor(step.item.address, stream.type);
    if (step.receives) {
      Store(item, Dense::Of(host_.receive(stream.name)));
    } else {
      host_.send(stream.name, Load(item).ToArray());
    }
  }

  // The bytes move at the finish, so the input must last until then.
  void Do(const lowering::CollectiveStep& step) {
    const prim::Collective& collective = step.collective;
    const auto view = [&](Address address, bool of_pieces) {
      return RowMajor(
          address,
          {step.dtype, of_pieces ? Shape{collective.groups.size, step.count}
                                 : Shape{step.count}});
    };
    const Dense own =
        Load(view(step.input.value_or(step.output), collective.takes_pieces()),
             step.input ? reads_ : other_reads_);
    const View output = view(step.output, collective.gives_pieces());
    if (step.finishes)
      return Store(output, Communicate(collective, own, host_));
    starts_collective_ = true;
    other_writes_.Add(output.address, output.type().byte_size());
  }

  bool Holds(Address condition) {
    return memory_.Read(condition, kBool, other_reads_) != 0;
  }

  void Do(const lowering::BranchStep& step) {
    if (!step.is_switch)
      return RunBlock(step.blocks[Holds(step.selector) ? 0 : 1]);
    const Number index = memory_.Read(step.selector, kI32, other_reads_);
    RunBlock(step.blocks[static_cast<size_t>(
        std::clamp<Number>(index, 0, step.blocks.size() - 1))]);
  }

  void Do(const lowering::LoopStep& step) {
    for (int64_t pass = 0; status_.ok() && pass != step.max_trips &&
                           (!step.condition || Holds(*step.condition));
         ++pass) {
      for (const lowering::TransferStep& feed : step.feeds) {
        RunBlock({{{.work = feed, .name = "feed"}}});
      }
      if (step.slice) memory_.Write(*step.slice, kI64, pass, other_writes_);
      if (status_.ok()) RunBlock(step.body);
    }
  }

  void Do(const lowering::BarrierStep& /*step*/) {}

  const lowering::Plan& plan_;
  const Host& host_;
  ShadowMemory& memory_;
  bool uses_host_ = false;
  bool starts_collective_ = false;
  absl::Status status_;
  // These two must not overlap.
  ByteSet reads_;
  ByteSet writes_;
  // What is read in place, and what the steps of nested blocks touch.
  ByteSet other_reads_;
  ByteSet other_writes_;
};

}  // namespace

int64_t CheckerTarget::alignment() const { return variant_ & 1 ? 256 : 64; }

bool CheckerTarget::FusesRows(int64_t /*row_count*/,
                              int64_t /*row_length*/) const {
  return (variant_ & 6) != 6;
}

std::optional<lowering::Needs> CheckerTarget::Query(
    const lowering::Work& work) {
  lowering::Needs needs = {.workspace_bytes = variant_ & 8 ? 24 : 0};
  const lowering::LibraryStep* step = AsLibraryStep(work);
  if (step == nullptr) return needs;
  const uint64_t refusal = (variant_ >> 4) % 5;
  if (refusal == 1 && step->epilogue != lowering::Epilogue{}) return {};
  for (const View* view : {&step->input, &step->weights}) {
    for (int i = 0; refusal == 2 && i < view->rank(); ++i) {
      if (view->shape[i] > 1 && view->strides[i] <= 0) return {};
    }
  }
  if (refusal == 3) return {};
  if (step->stable_weights && variant_ & 2) {
    needs.packed_bytes = step->weights.type().byte_size();
    needs.packed_layout = step->weights.type().ToString();
  }
  return needs;
}

PlanChecker::PlanChecker(lowering::Plan plan, Host host)
    : plan_(std::move(plan)),
      host_(std::move(host)),
      memory_(plan_.buffers),
      status_(CheckSteps(plan_)) {
  status_ = Execute(plan_.setup);
  memory_.EndSetup();
}

absl::Status PlanChecker::Execute(const lowering::Block& block) {
  SLUICE_RETURN_IF_ERROR(status_);
  memory_.Poison(BufferKind::kArena);
  StepRun run(plan_, host_, memory_);
  run.RunBlock(block);
  return status_ = run.status();
}

absl::StatusOr<Array> PlanChecker::Fetch(const lowering::Port& port) {
  SLUICE_RETURN_IF_ERROR(status_);
  const Dense dense =
      StepRun(plan_, host_, memory_).Load(RowMajor({port.buffer}, port.type));
  SLUICE_RETURN_IF_ERROR(Annotate(memory_.fault(), Quoted(port.name)));
  return dense.ToArray();
}

absl::StatusOr<std::vector<Array>> PlanChecker::Run(
    const std::vector<Array>& inputs) {
  if (std::exchange(must_load_, false)) {
    SLUICE_RETURN_IF_ERROR(Execute(plan_.load));
  }
  for (int i = 0; i < inputs.size(); ++i) {
    memory_.Fill(plan_.inputs[i].buffer, inputs[i]);
  }
  SLUICE_RETURN_IF_ERROR(Execute(plan_.run));
  must_store_ = true;
  std::vector<Array> outputs;
  for (const lowering::Port& port : plan_.outputs) {
    SLUICE_ASSIGN_OR_RETURN(outputs.emplace_back(), Fetch(port));
  }
  // The caller's buffers are gone.
  memory_.Poison(BufferKind::kInput);
  memory_.Poison(BufferKind::kOutput);
  return outputs;
}

absl::StatusOr<Array> PlanChecker::ReadVariable(int index) {
  if (std::exchange(must_store_, false)) {
    SLUICE_RETURN_IF_ERROR(Execute(plan_.store));
  }
  return Fetch(plan_.variables[index]);
}

absl::Status PlanChecker::WriteVariable(int index, const Array& value) {
  if (must_store_) SLUICE_RETURN_IF_ERROR(ReadVariable(index).status());
  memory_.Fill(plan_.variables[index].buffer, value);
  must_load_ = true;
  return memory_.fault();
}

}  // namespace sluice::reference
