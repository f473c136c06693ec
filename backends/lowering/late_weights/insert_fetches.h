// Makes constants late: each reader gets a copy that is fetched just for it, or
// for it and its neighbours. The copy is an ordinary temporary, which later
// stages place, repeat and split like any other.

#ifndef SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_INSERT_FETCHES_H_
#define SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_INSERT_FETCHES_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/ir/array.h"
#include "sluice/ir/deferred.h"

namespace sluice::lowering {

// The same for arrays that share a buffer, which are late or held together.
using ConstantKey = std::pair<const void*, int64_t>;
inline ConstantKey KeyOfConstant(const Array& constant) {
  return {internal::Deferred::Identity(constant), constant.type().byte_size()};
}

// How one late constant is fetched.
struct Fetches {
  Array constant;
  std::string first_reader;
  // In a run, with an allowance for starting each fetch. A rough guide to time.
  double bytes_read = 0;
  // Of one fetch, with what is cast from it.
  int64_t most_bytes = 0;
};

struct LateProgram {
  FlatProgram program;
  std::vector<Fetches> constants;  // In the order of their first fetches.
};

// `is_late` must agree for equal keys. A constant of one element is never late,
// since it becomes part of the code that reads it.
LateProgram InsertFetches(const FlatProgram& program,
                          absl::FunctionRef<bool(const Array&)> is_late,
                          Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_INSERT_FETCHES_H_
