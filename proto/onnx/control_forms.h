// How each If and Loop is imported, which is found by trial.
//
// The IR's branches agree in their shapes, and its loops keep theirs from pass
// to pass. Where a model's do not, they may still be worked out at import: one
// branch is chosen, or the loop is unrolled. The builder cannot take anything
// back, so each trial imports the model afresh.

#ifndef SLUICE_PROTO_ONNX_CONTROL_FORMS_H_
#define SLUICE_PROTO_ONNX_CONTROL_FORMS_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

class ControlForms {
 public:
  // In the order in which they are tried. The last is the first again, so that
  // its error is the one that is reported.
  enum class Form : uint8_t { kExact, kAtImport, kLastResort };

  Form Of(const Node& node) { return forms_[&node]; }
  void NoteFailure(const Node& node) { failed_.push_back(&node); }

  // After a refusal: moves on to the next choice of forms, if there is one.
  bool Advance();

  // Counts a node, a pass or a sequence's element. Bounds the work that is not
  // in proportion to the model's size.
  absl::Status Spend(int64_t work);
  // For work that the first trial does once.
  absl::Status SpendIfRetrying(int64_t work) {
    return Spend(is_retry_ ? work : 0);
  }

 private:
  absl::flat_hash_map<const Node*, Form> forms_;
  std::vector<const Node*> failed_;  // Innermost first.
  bool is_retry_ = false;
  int64_t spent_ = 0;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_CONTROL_FORMS_H_
