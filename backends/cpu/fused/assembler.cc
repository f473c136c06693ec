#include "sluice/backends/cpu/fused/assembler.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/fused/chains.h"

namespace sluice::cpu {
namespace {

constexpr int64_t kRegisterAlignment = 64;
constexpr double kCallNs = 5;
constexpr double kScalarElementNs = 0.5;

struct Register {
  int64_t bytes = 0;
  Form form;
  int64_t offset = -1;
  const std::vector<TileOp>* part = nullptr;
  // Null once free, and for one that several parts use, which is never freed:
  // parts repeat.
  const TileOp* last_use = nullptr;
};

void ForEachRegister(const TileOp& op, auto visit) {
  for (const TileValue& value : op.in) {
    if (value.in_register()) visit(value);
  }
  if (op.out.in_register()) visit(op.out);
}

std::vector<Register> FindLastUses(const TileCode& code) {
  std::vector<Register> registers(code.register_bytes.size());
  for (const std::vector<TileOp>& part : code.parts) {
    for (const TileOp& op : part) {
      ForEachRegister(op, [&](const TileValue& value) {
        Register& used = registers[value.place.offset];
        used.bytes = code.register_bytes[value.place.offset];
        used.form = value.form;
        if (used.part == nullptr) used.part = &part;
        used.last_use = used.part == &part ? &op : nullptr;
      });
    }
  }
  return registers;
}

bool SameLayout(const TileValue& a, const TileValue& b) {
  return a.form == b.form && ByteSize(a.dtype) == ByteSize(b.dtype);
}

// Reuses bytes as early as it can, to keep the tile's footprint small.
std::vector<Register> Allocate(const TileCode& code, int64_t& total_bytes) {
  std::vector<Register> registers = FindLastUses(code);
  std::vector<Register> free;
  const auto place = [&](const TileOp& op) {
    const int64_t bytes = registers[op.out.place.offset].bytes;
    for (const TileValue& value : op.in) {
      if (!value.in_register() || !SameLayout(value, op.out)) continue;
      Register& dying = registers[value.place.offset];
      if (dying.last_use != &op) continue;
      dying.last_use = nullptr;
      return dying.offset;
    }
    // A chain goes through all its operations a few columns at a time, so it
    // may overwrite only what lies as its result does.
    const auto found = std::ranges::find_if(free, [&](const Register& r) {
      return r.bytes == bytes && r.form == op.out.form;
    });
    if (found == free.end()) {
      const int64_t lines = CeilDiv(bytes, kRegisterAlignment);
      return std::exchange(total_bytes,
                           total_bytes + lines * kRegisterAlignment);
    }
    const int64_t offset = found->offset;
    free.erase(found);
    return offset;
  };
  for (const std::vector<TileOp>& part : code.parts) {
    for (const TileOp& op : part) {
      if (op.out.in_register() && registers[op.out.place.offset].offset < 0) {
        registers[op.out.place.offset].offset = place(op);
      }
      ForEachRegister(op, [&](const TileValue& value) {
        Register& used = registers[value.place.offset];
        if (used.last_use != &op) return;
        used.last_use = nullptr;
        free.push_back(used);
      });
    }
  }
  return registers;
}

void SwapRowsAndColumns(Call& call) {
  std::swap(call.rows, call.columns);
  std::swap(call.out.row_stride, call.out.column_stride);
  for (Place& in : call.in) std::swap(in.row_stride, in.column_stride);
}

struct Assembler {
  int64_t Count(Size size) const {
    return Frame{
        nullptr,
        {1, tiling.rows, tiling.columns, tiling.rows * tiling.columns}}[size];
  }

  Place Resolve(const TileValue& value) const {
    Place place = value.place;
    if (value.in_register()) place.offset = registers[place.offset].offset;
    return place;
  }

  // Adds the time that the call takes to `work_ns`.
  Call ToCall(const TileOp& op, double& work_ns) const {
    Call call = {.rows = op.form.by_row ? Size::kRows : Size::kOne,
                 .columns = op.form.by_column ? Size::kColumns : Size::kOne,
                 .out = Resolve(op.out)};
    for (int i = 0; i < op.in.size(); ++i) call.in[i] = Resolve(op.in[i]);

    const auto runs_on = [&](const Place& place) {
      return place.row_stride == place.column_stride * tiling.columns;
    };
    if (op.form == Form{true, false}) {
      SwapRowsAndColumns(call);
    } else if (op.form == Form{true, true} && code.whole_columns &&
               runs_on(call.out) && std::ranges::all_of(call.in, runs_on)) {
      call.rows = Size::kOne;
      call.columns = Size::kElements;
    }

    const bool adjacent =
        op.out.adjacent() && std::ranges::all_of(op.in, &TileValue::adjacent);
    const bool narrow = Count(call.columns) < kFewColumns;
    double element_ns = op.element_ns;
    if (op.strided == nullptr ||
        (op.vector != nullptr && adjacent && !narrow)) {
      call.loop = op.vector;
    } else {
      call.loop = op.strided;
      element_ns = std::max(element_ns, kScalarElementNs);
      if (narrow && Count(call.rows) > Count(call.columns)) {
        SwapRowsAndColumns(call);
      }
    }
    work_ns += kCallNs + element_ns * static_cast<double>(Count(call.rows) *
                                                          Count(call.columns));
    return call;
  }

  const TileCode& code;
  const Tiling& tiling;
  std::vector<Register> registers;
};

}  // namespace

void Assemble(const TileCode& code, const Tiling& tiling,
              TileProgram& program) {
  const Assembler assembler = {code, tiling,
                               Allocate(code, program.register_bytes)};
  const std::vector<Register> uses = FindLastUses(code);
  for (int i = 0; i < code.parts.size(); ++i) {
    std::vector<AssembledOp> ops;
    ops.reserve(code.parts[i].size());
    double part_ns = 0;
    for (const TileOp& op : code.parts[i]) {
      ops.push_back({&op, assembler.ToCall(op, part_ns),
                     op.out.in_register() &&
                         uses[op.out.place.offset].last_use == &op + 1});
    }
    (i == 0 ? program.prologue : program.stages.emplace_back()) =
        Chained(std::move(ops), tiling);
    int64_t repeats = i == 0 ? 1 : tiling.kept_tiles;
    if (i > 0 && i % 2 == 0) repeats *= tiling.reduced_tiles;
    program.work_ns += part_ns * static_cast<double>(repeats);
  }
  if (tiling.chunks > 1) {
    program.merge_chunk = assembler.ToCall(code.merge_chunk, program.work_ns);
    program.accumulator_bytes =
        code.register_bytes[code.merge_chunk.out.place.offset];
  }
}

}  // namespace sluice::cpu
