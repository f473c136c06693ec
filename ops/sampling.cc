#include <algorithm>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/indexing.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/random.h"
#include "sluice/ops/reduction.h"
#include "sluice/ops/sorting.h"

namespace sluice {
namespace {

absl::Status CheckSampling(const Tensor& logits, const SampleOptions& options) {
  SLUICE_RETURN_IF_ERROR(internal::CheckFloat(logits));
  if (logits.rank() == 0 || logits.shape().back() == 0)
    return InvalidArgument("the logits need a last axis to choose from");
  const Operand& temperature = options.temperature;
  if (temperature.is_literal() ? !(temperature.literal() >= 0)
                               : !IsFloat(temperature.dtype()) ||
                                     internal::Unnamed(temperature.tensor())
                                             .type()
                                             .element_count() != 1) {
    return InvalidArgument("the temperature must be one float of at least 0");
  }
  if (options.top_k.value_or(1) < 1)
    return InvalidArgument("top_k must be at least 1");
  if (!(options.top_p > 0 && options.top_p <= 1))
    return InvalidArgument("top_p must be above 0 and at most 1");
  return absl::OkStatus();
}

// Hides each of the descending logits whose predecessors reach the share.
Tensor Nucleus(const Tensor& sorted, const Tensor& temperature, double share) {
  const Tensor shares =
      Softmax(sorted / Select(temperature > 0, temperature, 1));
  const Tensor before = CumSum(shares, -1) - shares;
  return Select(before < share, sorted,
                -std::numeric_limits<double>::infinity());
}

// The largest logit after adding Gumbel noise is drawn as by their softmax.
// Scaling the noise, and not the logits, allows a temperature of 0.
Tensor DrawPosition(const Tensor& logits, const Tensor& temperature,
                    const Operand& key) {
  constexpr double kLeastUniform = 0x1p-54;
  const Tensor uniform =
      Maximum(RandomUniform(key, logits.type()), kLeastUniform);
  return ArgMax(logits - temperature * Log(-Log(uniform)), -1,
                {.keep_dims = true});
}

}  // namespace

Tensor Sample(const Operand& logits, const Operand& key,
              const SampleOptions& options) {
  const auto body = [&](const Tensor& given) -> internal::Result {
    SLUICE_RETURN_IF_ERROR(CheckSampling(given, options));
    SLUICE_RETURN_IF_ERROR(internal::CheckUnnamed(key.tensor()));
    // Rows along named axes get noise of their own too.
    const Tensor x = internal::Widened(internal::Unnamed(given));
    const Tensor temperature =
        Reshape(Cast(internal::Unnamed(
                         internal::AsTensor(options.temperature, x.dtype())),
                     x.dtype()),
                {});
    const int64_t choices = given.shape().back();
    const int64_t k = std::min(options.top_k.value_or(choices), choices);
    Tensor drawn;
    if (k == choices && options.top_p == 1) {
      drawn = DrawPosition(x, temperature, key);
    } else {
      auto [best, positions] = TopK(x, k);
      if (options.top_p < 1) best = Nucleus(best, temperature, options.top_p);
      drawn = Gather(positions, DrawPosition(best, temperature, key), -1);
    }
    return internal::Named(Squeeze(drawn, -1), given.dims());
  };
  return internal::Compose("Sample", {logits, key, options.temperature}, body);
}

}  // namespace sluice
