// All that keeps a model from being imported, gathered into one error.

#ifndef SLUICE_PROTO_ONNX_BLOCKERS_H_
#define SLUICE_PROTO_ONNX_BLOCKERS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace sluice::onnx {

// The error of whatever needs a part that is already listed.
inline absl::Status Blocked() {
  return absl::AbortedError("it needs a part that was refused");
}

// The advice for a model that only a family of programs can stand for.
inline constexpr char kNeedsFamily[] =
    "a size depends on data, so the model is no single program; `sluice run`, "
    "`sluice bench` and ImportOnnxFamily take it";

class Blockers {
 public:
  // Parts with the same error share a line. Success and Blocked() add nothing.
  // Without `advice`, the error's code chooses one.
  void Add(std::string_view where, const absl::Status& status,
           std::string_view advice = "");
  // Puts a step before all others to try.
  void AdviseFirst(std::string advice);
  // Counts a node that could not be tried.
  void Skip() { ++skipped_; }
  // From here on some shapes are guesses, so a node that they do not suit
  // proves nothing.
  void StartGuessing() { guessing_ = true; }

  bool empty() const { return lines_.empty(); }
  bool guessing() const { return guessing_; }
  // Whether a line ends in this error.
  bool Has(const absl::Status& status) const;

  // Has the code of the first.
  absl::Status ToStatus() const;

 private:
  struct Line {
    std::string where;
    absl::Status status;
    int64_t others = 0;
  };

  std::vector<Line> lines_;
  std::vector<std::string> advice_;
  int64_t unlisted_ = 0;
  int64_t skipped_ = 0;
  bool guessing_ = false;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_BLOCKERS_H_
