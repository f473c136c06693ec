// How each Loop is imported, which is found by trial.
//
// A loop of the IR keeps its shapes from pass to pass. One that does not, or
// that fills a sequence, can still be unrolled if its passes are known at
// import. The builder cannot take anything back, so each trial imports the
// model afresh.

#ifndef SLUICE_PROTO_ONNX_LOOP_FORMS_H_
#define SLUICE_PROTO_ONNX_LOOP_FORMS_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

class LoopForms {
 public:
  // In the order in which they are tried.
  enum class Form : uint8_t { kExactLoop, kUnrolled, kLoop };

  Form Enter(const Node& loop);
  void Leave(const Node& loop, bool failed);

  // Whether a refusal here would get a loop around it unrolled.
  bool CanUnroll() const { return exact_loops_ > 0; }

  // After a refusal: moves on to the next choice of forms, if there is one.
  bool Advance();

  // Counts a node, a pass or a sequence's element. Bounds the work that is not
  // in proportion to the model's size.
  absl::Status Spend(int64_t work);
  absl::Status SpendOnNode() { return Spend(is_retry_ ? 1 : 0); }

 private:
  absl::flat_hash_map<const Node*, Form> forms_;
  std::vector<const Node*> failed_;  // Innermost first.
  int exact_loops_ = 0;
  bool is_retry_ = false;
  int64_t spent_ = 0;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_LOOP_FORMS_H_
