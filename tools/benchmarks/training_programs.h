// Training steps of two models, built through the public API. Their twins in
// PyTorch are in training_twins.py, with the same names for the weights.
//
// A run of either program takes one step and has the output "loss". The weights
// start from seeded random values.

#ifndef SLUICE_TOOLS_BENCHMARKS_TRAINING_PROGRAMS_H_
#define SLUICE_TOOLS_BENCHMARKS_TRAINING_PROGRAMS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/program.h"

namespace sluice::benchmarks {

struct TransformerSize {
  int64_t layers = 4;
  int64_t width = 256;
  int64_t heads = 4;
  int64_t sequence = 128;
  int64_t batch = 8;
  int64_t vocabulary = 1024;
};

// A causal language model with its layer norms first, under AdamW. The inputs
// are "tokens" and "labels", both i64[batch, sequence].
absl::StatusOr<Program> TransformerTrainingStep(const TransformerSize& size,
                                                DType dtype = kF32,
                                                bool data_parallel = false);

// The same model, which takes only "tokens" and gives its "logits".
absl::StatusOr<Program> TransformerInference(const TransformerSize& size,
                                             DType dtype);

// A pretrained GPT-2 without dropout, under AdamW, with the same inputs. Its
// head is tied to its embedding. `size` must agree with the weights.
absl::StatusOr<Program> Gpt2TrainingStep(
    const std::map<std::string, Array>& pretrained,
    const TransformerSize& size);

struct ResNetSize {
  // Each stage but the first halves the side and doubles the channels.
  int64_t stages = 3;
  int64_t blocks = 3;  // In each stage, of two 3x3 convolutions.
  int64_t channels = 16;
  int64_t side = 32;
  int64_t batch = 32;
  int64_t classes = 10;
};

// With batch normalisation, under SGD with momentum. The inputs are "images",
// f32[batch, 3, side, side], and "labels", i64[batch].
absl::StatusOr<Program> ResNetTrainingStep(const ResNetSize& size);

// Seeded inputs for either program. Integers are below `classes`.
std::vector<NamedArray> RandomBatch(const Program& program, int64_t classes,
                                    int seed = 0);

}  // namespace sluice::benchmarks

#endif  // SLUICE_TOOLS_BENCHMARKS_TRAINING_PROGRAMS_H_
