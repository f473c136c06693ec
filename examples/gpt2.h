// GPT-2 as one program that decodes greedily.

#ifndef SLUICE_EXAMPLES_GPT2_H_
#define SLUICE_EXAMPLES_GPT2_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/sluice.h"

namespace gpt2 {

struct Model {
  int64_t layers = 0;
  int64_t heads = 0;
  double epsilon = 1e-5;
  int64_t stop_token = -1;  // The last that is generated; -1 for none.
  std::map<std::string, sluice::Array> weights;  // "h.0.ln_1.bias" and so on.
};

// From Hugging Face's model.safetensors and the config.json beside it. `path`
// is that file or its folder.
absl::StatusOr<Model> Load(std::filesystem::path path);

// A program for up to `capacity` tokens, the prompt's included.
absl::StatusOr<sluice::Program> BuildDecoder(const Model& model,
                                             int64_t prompt_length,
                                             int64_t capacity);

// The same for prompts of any length.
sluice::ProgramFamily Decoder(const Model& model, int64_t capacity);

// Runs either, and returns the tokens that follow the prompt.
absl::StatusOr<std::vector<int64_t>> Generate(
    const Model& model, sluice::Session& decoder,
    const std::vector<int64_t>& prompt);

}  // namespace gpt2

#endif  // SLUICE_EXAMPLES_GPT2_H_
