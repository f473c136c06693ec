#include "sluice/backends/cpu/fused/fused_kernel.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "sluice/backends/cpu/fused/chains.h"
#include "sluice/backends/cpu/fused/tile_program.h"
#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/cpu/loops/chain_loops.h"
#include "sluice/backends/cpu/workers.h"

namespace sluice::cpu {
namespace {

using lowering::FusedStep;

// A step has the axes of a tensor, and of a window or a product at most.
constexpr int kMostAxes = 64;

// An axis that takes more than one tile to cover.
struct Axis {
  int64_t tiles = 0;
  // The size of the tile that lies along it, if any, which is less at the end.
  Size size = Size::kOne;
  int64_t full_size = 1;
  int64_t last_size = 1;
  // How far each operand's slot moves from one tile to the next.
  std::vector<int64_t> moves;
};

// Steps through the tiles along some axes, innermost first, and keeps a frame
// at the current one. After the last tile comes the first.
class Odometer {
 public:
  Odometer(const std::vector<Axis>& axes, Frame& frame)
      : axes_(axes), frame_(frame) {
    std::fill_n(position_.begin(), axes.size(), 0);
  }

  void Seek(int64_t tile) {
    for (int i = 0; i < axes_.size(); ++i) {
      MoveTo(i, tile % axes_[i].tiles);
      tile /= axes_[i].tiles;
    }
  }

  void Next() {
    for (int i = 0; i < axes_.size(); ++i) {
      const bool wraps = position_[i] + 1 == axes_[i].tiles;
      MoveTo(i, wraps ? 0 : position_[i] + 1);
      if (!wraps) return;
    }
  }

 private:
  void MoveTo(int i, int64_t position) {
    const Axis& axis = axes_[i];
    const int64_t distance = position - position_[i];
    position_[i] = position;
    int64_t* slot = frame_.slots + kFirstOperandSlot;
    for (const int64_t move : axis.moves) *slot++ += distance * move;
    frame_.sizes[static_cast<int>(axis.size)] =
        position + 1 == axis.tiles ? axis.last_size : axis.full_size;
    frame_.sizes[static_cast<int>(Size::kElements)] =
        frame_[Size::kRows] * frame_[Size::kColumns];
  }

  const std::vector<Axis>& axes_;
  Frame& frame_;
  std::array<int64_t, kMostAxes> position_;
};

void RunCalls(const std::vector<Call>& calls, const Frame& frame) {
  for (const Call& call : calls) call.loop(call, frame);
}

int64_t ToSlot(const void* address) {
  return reinterpret_cast<intptr_t>(address);
}

using Operands = absl::InlinedVector<const lowering::Operand*, 8>;

// In the order of their slots.
Operands OperandsOf(const FusedStep& step) {
  Operands operands;
  for (const lowering::Operand& load : step.loads) operands.push_back(&load);
  for (const lowering::Store& store : step.stores) operands.push_back(&store);
  return operands;
}

constexpr int64_t kLineBytes = 64;

// Of in[0], whose row stride is the number of bytes.
void Prefetch(const Call& call, const Frame& frame) {
  const Place& range = call.in[0];
  for (int64_t at = 0; at < range.row_stride; at += kLineBytes) {
    __builtin_prefetch(frame.Row<char>({range.slot, range.offset + at}, 0));
  }
}

// The CPU's own prefetcher rests while calls work on registers. So between
// them, this fetches the next tile of each operand whose tiles adjoin.
std::vector<Call> WithPrefetches(const std::vector<Call>& calls,
                                 const FusedStep& step, const Tiling& tiling,
                                 const Axis& innermost, bool streams) {
  const Operands operands = OperandsOf(step);
  std::vector<Call> result;
  for (int64_t i = 0; i < calls.size(); ++i) {
    for (int32_t operand = 0; operand < operands.size() - streams; ++operand) {
      const int64_t bytes =
          tiling.rows * tiling.columns * ByteSize(operands[operand]->dtype);
      if (innermost.moves[operand] != bytes) continue;
      const int64_t share =
          CeilDiv(bytes, std::ssize(calls) * kLineBytes) * kLineBytes;
      result.push_back({.loop = &Prefetch,
                        .in = {{{kFirstOperandSlot + operand, bytes + i * share,
                                 std::min(share, bytes - i * share)}}}});
    }
    result.push_back(calls[i]);
  }
  return result;
}

// Whether the result would only pass through the caches, each line of it being
// fetched just to be overwritten.
bool IsWorthStreaming(const FusedStep& step) {
  constexpr int64_t kBytesBeyondAnyCache = int64_t{32} << 20;
  return step.stores.size() == 1 &&
         !(step.reduced_rank > 0 && step.stores_per_row()) &&
         ElementCount(step.extents) * ByteSize(step.store().dtype) >=
             kBytesBeyondAnyCache &&
         std::ranges::count(step.loads, step.store().address,
                            &lowering::Operand::address) == 0;
}

class FusedKernel final : public Kernel {
 public:
  FusedKernel(const FusedStep& step, lowering::Address workspace, int threads)
      : tiling_(ChooseTiling(step)),
        program_(CompileTiles(step, tiling_)),
        index_count_(static_cast<int>(step.index_weights.size())),
        workspace_(workspace) {
    CHECK_LE(step.rank(), kMostAxes);
    for (const lowering::Operand* operand : OperandsOf(step)) {
      addresses_.push_back(operand->address);
    }
    for (int axis = step.rank() - 1; axis >= 0; --axis) AddAxis(step, axis);
    constexpr int64_t kTilesBeyondTheCache = 2048;
    if (tiling_.reduced_tiles == 1 &&
        tiling_.kept_tiles >= kTilesBeyondTheCache) {
      std::vector<Call>& calls = program_.stages[0];
      streams_ = IsWorthStreaming(step) && MakeStreaming(calls.back());
      if (calls.size() > 1) {
        calls = WithPrefetches(calls, step, tiling_, kept_axes_[0], streams_);
      } else {
        AddPrefetches(calls[0]);
      }
    }
    const int64_t pieces = tiling_.kept_tiles * tiling_.chunks;
    cost_ =
        Cost::Divisible(program_.work_ns, std::min<int64_t>(threads, pieces));
  }

  void Run(Context& context) const override {
    if (kept_axes_.empty() && reduced_axes_.empty()) {
      WithFrame(context,
                [&](Frame& frame) { RunCalls(program_.stages[0], frame); });
    } else if (tiling_.chunks == 1) {
      Share(context, tiling_.kept_tiles, cost_.threads, &FusedKernel::RunTiles);
    } else {
      Share(context, tiling_.kept_tiles * tiling_.chunks, cost_.threads,
            &FusedKernel::RunChunks);
      Share(context, tiling_.kept_tiles, 1, &FusedKernel::MergeChunks);
    }
  }

 private:
  using Range = void (FusedKernel::*)(Context&, Frame&, int64_t, int64_t) const;

  void AddAxis(const FusedStep& step, int index) {
    const int64_t size = tiling_.SizeAlong(index);
    Axis axis = {.tiles = CeilDiv(step.extents[index], size),
                 .full_size = size};
    if (axis.tiles == 1) return;
    axis.last_size = step.extents[index] - (axis.tiles - 1) * size;
    if (index == tiling_.row_axis) axis.size = Size::kRows;
    if (index == tiling_.column_axis) axis.size = Size::kColumns;
    const auto add = [&](const lowering::Strides& strides, int64_t unit) {
      axis.moves.push_back(strides[index] * size * unit);
    };
    for (const lowering::Operand* operand : OperandsOf(step)) {
      add(operand->strides, ByteSize(operand->dtype));
    }
    for (const lowering::Strides& weights : step.index_weights) add(weights, 1);
    (index < step.kept_rank() ? kept_axes_ : reduced_axes_)
        .push_back(std::move(axis));
  }

  // Calls `body` with a frame at the first tile, after the prologue.
  void WithFrame(const Context& context, auto body) const {
    constexpr int kAlignmentBits = 8 * 64;
    auto* registers = static_cast<std::byte*>(__builtin_alloca_with_align(
        program_.register_bytes + sizeof(int64_t) * program_.slot_count,
        kAlignmentBits));
    Frame frame = {
        reinterpret_cast<int64_t*>(registers + program_.register_bytes),
        {1, tiling_.rows, tiling_.columns, tiling_.rows * tiling_.columns}};
    frame.slots[kRegisterSlot] = ToSlot(registers);
    frame.slots[kConstantSlot] = ToSlot(program_.constants.data());
    int64_t* slot = frame.slots + kFirstOperandSlot;
    for (const lowering::Address& address : addresses_) {
      *slot++ = ToSlot(context.At(address));
    }
    std::fill_n(slot, index_count_, 0);
    RunCalls(program_.prologue, frame);
    body(frame);
  }

  void Share(Context& context, int64_t count, int threads, Range range) const {
    ParallelFor(count, threads, [&](int64_t begin, int64_t end) {
      WithFrame(context, [&](Frame& frame) {
        (this->*range)(context, frame, begin, end);
      });
      if (streams_) simd::FinishStreams();
    });
  }

  void RunTiles(Context& /*context*/, Frame& frame, int64_t begin,
                int64_t end) const {
    Odometer kept(kept_axes_, frame);
    Odometer reduced(reduced_axes_, frame);
    kept.Seek(begin);
    for (int64_t tile = begin; tile < end; ++tile, kept.Next()) {
      bool sweeps = false;
      for (const std::vector<Call>& stage : program_.stages) {
        if (!sweeps) RunCalls(stage, frame);
        for (int64_t i = 0; sweeps && i < tiling_.reduced_tiles; ++i) {
          RunCalls(stage, frame);
          reduced.Next();
        }
        sweeps = !sweeps;
      }
    }
  }

  std::byte* ChunkResult(const Context& context, int64_t piece) const {
    return context.At(workspace_) + piece * tiling_.chunk_bytes;
  }

  // Piece p is chunk p % chunks of kept tile p / chunks.
  void RunChunks(Context& context, Frame& frame, int64_t begin,
                 int64_t end) const {
    Odometer kept(kept_axes_, frame);
    Odometer reduced(reduced_axes_, frame);
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t chunk = piece % tiling_.chunks;
      const int64_t first = tiling_.reduced_tiles * chunk / tiling_.chunks;
      const int64_t last = tiling_.reduced_tiles * (chunk + 1) / tiling_.chunks;
      kept.Seek(piece / tiling_.chunks);
      RunCalls(program_.stages[0], frame);
      reduced.Seek(first);
      for (int64_t i = first; i < last; ++i, reduced.Next()) {
        RunCalls(program_.stages[1], frame);
      }
      std::memcpy(ChunkResult(context, piece),
                  frame.Row<std::byte>(program_.merge_chunk.out, 0),
                  program_.accumulator_bytes);
    }
  }

  void MergeChunks(Context& context, Frame& frame, int64_t begin,
                   int64_t end) const {
    Odometer kept(kept_axes_, frame);
    for (int64_t tile = begin; tile < end; ++tile) {
      kept.Seek(tile);
      RunCalls(program_.stages[0], frame);
      for (int64_t chunk = 0; chunk < tiling_.chunks; ++chunk) {
        frame.slots[kChunkSlot] =
            ToSlot(ChunkResult(context, tile * tiling_.chunks + chunk));
        program_.merge_chunk.loop(program_.merge_chunk, frame);
      }
      RunCalls(program_.stages[2], frame);
    }
  }

  Tiling tiling_;
  TileProgram program_;
  std::vector<lowering::Address> addresses_;  // The loads, then the stores.
  int index_count_;
  lowering::Address workspace_;
  bool streams_ = false;
  std::vector<Axis> kept_axes_;
  std::vector<Axis> reduced_axes_;
};

}  // namespace

int64_t FusedWorkspaceBytes(const FusedStep& step) {
  return ChooseTiling(step).workspace_bytes();
}

KernelPtr CompileFused(const FusedStep& step, lowering::Address workspace,
                       int threads) {
  return std::make_unique<FusedKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu
