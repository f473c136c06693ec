// Which values of a flat graph take room in the arena once it is fused, and who
// makes and reads them.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_TENSORS_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_TENSORS_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {

struct Tensors {
  enum class Kind : uint8_t {
    kOutside,  // An input, an output or a weight.
    kFused,    // It never leaves the step that computes it.
    kView,     // Other strides over the memory of its base.
    kTemporary,
  };

  struct Facts {
    Kind kind = Kind::kOutside;
    ValueId base;  // Itself, unless it is a view.
    bool is_output = false;
    bool is_statistic = false;  // It follows from a reduction.
    bool is_image = false;      // Its channels lie side by side.
  };

  Tensors(const FlatGraph& graph, const Target& target);

  const Facts& operator[](ValueId value) const { return facts[value.index()]; }
  int32_t maker(ValueId value) const { return makers[value.index()]; }
  // 0 unless it is a temporary.
  int64_t ArenaBytes(ValueId value) const {
    return (*this)[value].kind == Kind::kTemporary
               ? graph.type(value).byte_size()
               : 0;
  }

  const FlatGraph& graph;
  // By value.
  std::vector<Facts> facts;
  std::vector<int32_t> makers;
  scheduler::Lists readers;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_TENSORS_H_
