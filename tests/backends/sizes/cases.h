// Families and models of many sizes, with checks that hold on every device.

#ifndef SLUICE_TESTS_BACKENDS_SIZES_CASES_H_
#define SLUICE_TESTS_BACKENDS_SIZES_CASES_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/tests/backends/sizes/watched_backend.h"

namespace sluice::sizes {

// Seeded multiples of 1/8.
Array Eighths(const Shape& shape, int seed = 1);

// By the reference interpreter. Inputs that the program lacks are passed over.
std::vector<Array> Expected(const Program& program,
                            const std::vector<NamedArray>& inputs);

void ExpectClose(const Array& actual, const Array& expected);
void ExpectClose(const absl::StatusOr<Outputs>& actual,
                 const std::vector<Array>& expected);

// One layer of a transformer over "x", f32 [batch, length, width], with learned
// positions for lengths up to 64. Every call makes the weights anew.
Program EncoderProgram(int64_t batch, int64_t length, int64_t width);
ProgramFamily EncoderFamily(int64_t width);

// Runs it at these sizes, against the interpreter.
void CheckEncoder(Session& session, int64_t batch, int64_t length,
                  int64_t width);

// How a decoder spells its attention.
enum class DecoderStyle : uint8_t {
  kMaskAndPositions,  // It takes both as inputs.
  kFlatMask,          // The same, and looks the mask up by flat indices.
  kSlicedPositions,   // It takes neither, and has positions for 40 tokens.
  kAttentionOp,       // As the first, for opset 23.
  kGroupQuery,        // As the first, with ONNX Runtime's op.
};

// The text of an ONNX graph. `more` may read "present.0.key", which is
// [batch, 2, total, 4], and add outputs.
std::string DecoderText(DecoderStyle style, const std::string& more = "");

// Feeds a decoder as its user would, and compares each run with the interpreter
// on a program for just that size.
class Conversation {
 public:
  Conversation(std::string path, Session& session, int64_t batch);

  void Say(int64_t tokens);
  // From then on, the first position of the first row is padding.
  void HideFirst() { hides_first_ = true; }
  void Truncate(int64_t length);
  void MoveTo(Session& session) { session_ = &session; }

  // All that the model takes, for a run that adds this many tokens.
  std::vector<NamedArray> InputsFor(int64_t tokens) const;

 private:
  std::string path_;
  Session* session_;
  int64_t batch_;
  bool hides_first_ = false;
  std::vector<Array> pasts_;
};

// The text of an ONNX graph whose sizes depend on "x", f32 [n, 4], three times.
std::string DetectorText();
void CheckDetector(Session& session, int seed);

}  // namespace sluice::sizes

#endif  // SLUICE_TESTS_BACKENDS_SIZES_CASES_H_
