// A Call names its graph by number, so in another program it would run whatever
// has that number there. Each such primitive is therefore stamped with a digest
// of its graphs, and may enter only a program that has the same ones.

#ifndef SLUICE_IR_CALLEE_DIGESTS_H_
#define SLUICE_IR_CALLEE_DIGESTS_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"

namespace sluice::internal {

// For one program, whose callees are valid and no longer change.
class CalleeDigests {
 public:
  static void StampAll(Program& program);
  static void CopyStamp(const Primitive& from, Primitive& to) {
    to.callee_digest_ = from.callee_digest_;
  }

  void Stamp(Primitive& primitive, const Program& program);
  // A primitive without a stamp passes.
  absl::Status Check(const Primitive& primitive, const Program& program);

 private:
  uint64_t Of(const Primitive& primitive, const Program& program);
  uint64_t Of(const Graph& graph, const Program& program);

  absl::flat_hash_map<GraphId, uint64_t> known_;
};

}  // namespace sluice::internal

#endif  // SLUICE_IR_CALLEE_DIGESTS_H_
