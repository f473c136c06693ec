// How each If and Loop is imported, which is found by trial.
//
// The IR's branches agree in their shapes, and its loops keep theirs from pass
// to pass. Where a model's do not, they may still be worked out at import: one
// branch is chosen, or the loop is unrolled. A failed trial leaves ops behind,
// so one import finds the forms of all nodes, and another builds the program.

#ifndef SLUICE_PROTO_ONNX_CONTROL_FORMS_H_
#define SLUICE_PROTO_ONNX_CONTROL_FORMS_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

class ControlForms {
 public:
  // A node, after the calls of functions that lead to it.
  using Site = std::vector<const Node*>;

  bool IsAtImport(const Site& site) const { return at_import_.contains(site); }
  void SetAtImport(const Site& site) {
    learned_ |= at_import_.insert(site).second;
  }

  // After a successful import: whether a trial failed in it, so that the model
  // must be imported again.
  bool StartOver();

  // Counts a node, a pass or a sequence's element. Bounds the work that is not
  // in proportion to the model's size.
  absl::Status Spend(int64_t work);
  // For work that is in proportion unless it is repeated.
  absl::Status SpendIfRepeating(int64_t work) {
    return Spend(repeating_ > 0 ? work : 0);
  }
  // These two enclose a form that is worked out at import.
  void BeginRepeating() { ++repeating_; }
  void EndRepeating() { --repeating_; }

 private:
  absl::flat_hash_set<Site> at_import_;
  bool learned_ = false;
  bool started_over_ = false;
  int64_t repeating_ = 0;
  int64_t spent_ = 0;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_CONTROL_FORMS_H_
