#include "sluice/tests/backends/cuda/attention_cases.h"

#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::cuda {

std::vector<HalfAttention> HalfAttentions() {
  struct Form {
    std::string name;
    bool suits_cudnn = false;
    AttentionOptions options;
    DType dtype = kF16;
    Shape query = {2, 4, 5, 8};
    Shape key = {2, 2, 5, 8};
    int64_t skip = 0;  // Elements before each query.
  };
  const std::vector<Form> forms = {
      {"grouped", true},
      {"causal", true, {.scale = 1, .causal = true}, kBF16},
      {"too long for its mask to be folded",
       true,
       {.causal = true},
       kF16,
       {70, 8},
       {70, 8}},
      {"no batch", true, {}, kF16, {3, 16}, {7, 16}},
      {"groups on an axis of their own",
       true,
       {.causal = true},
       kF16,
       {2, 2, 3, 4, 8},
       {2, 2, 1, 4, 8}},
      {"padded rows", true, {}, kF16, {2, 3, 8}, {2, 3, 8}, 8},
      {"misaligned rows", false, {}, kF16, {2, 3, 8}, {2, 3, 8}, 4},
      {"shared by a batch", false, {}, kF16, {2, 2, 3, 8}, {1, 2, 3, 8}},
      {"one query", false, {}, kF16, {2, 1, 8}, {2, 3, 8}},
      {"more keys", false, {.causal = true}, kF16, {2, 3, 8}, {2, 4, 8}},
      {"a window", false, {.causal = true, .window = 4}},
      {"a cap", false, {.softcap = 0.5}}};
  std::vector<HalfAttention> attentions;
  for (const Form& form : forms) {
    conformance::Rows rows;
    const auto given = [&](Shape shape, int64_t skip) {
      shape.back() += skip;
      return Slice(rows.Small({form.dtype, shape}, 1), -1, {.start = skip});
    };
    const Tensor query = given(form.query, form.skip);
    const Tensor key = given(form.key, 0);
    // cuDNN rounds the weights, and the values are at most 1.
    rows.Expect(Attention(query, key, given(form.key, 0), form.options),
                {.ulps = 1, .scale = 1, .either_zero = true});
    attentions.push_back({rows.Finish(form.name), form.suits_cudnn});
  }
  return attentions;
}

}  // namespace sluice::cuda
