#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/gradients.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/reduction.h"

namespace sluice {
namespace {

// Its first three operands are x, the running mean and the running variance.
class BatchNormalizer {
 public:
  BatchNormalizer(const std::vector<Operand>& operands,
                  const BatchNormOptions& options)
      : operands_(operands), options_(options) {}

  internal::Result Normalize(const Tensor& x) {
    SLUICE_RETURN_IF_ERROR(Check(x));
    const auto spread = [&](const std::optional<Tensor>& vector) {
      return vector ? std::optional(Reshape(*vector, by_channel_)) : vector;
    };
    if (options_.training) {
      Measure(internal::Widened(x));
      return LayerNorm(x, {spread(options_.scale), spread(options_.bias), axes_,
                           options_.epsilon});
    }
    const DType dtype = internal::WideDType(x.dtype());
    const auto wide = [&](const Tensor& vector) {
      return Reshape(internal::Narrowed(vector, dtype), by_channel_);
    };
    Tensor factor = Rsqrt(wide(operands_[2].tensor()) + options_.epsilon);
    if (options_.scale) factor = factor * wide(*options_.scale);
    const Tensor mean = wide(operands_[1].tensor());
    const Tensor y = (internal::Widened(x) - mean) * factor;
    return internal::Narrowed(options_.bias ? y + wide(*options_.bias) : y,
                              x.dtype());
  }

  // Of the running statistic in this slot.
  Tensor Update(int slot) const {
    const Tensor& running = operands_[slot].tensor();
    const Tensor& seen = slot == 1 ? mean_ : variance_;
    const Tensor old = internal::Narrowed(running, seen.dtype());
    return Assign(running,
                  internal::Narrowed(old + (seen - old) * options_.momentum,
                                     running.dtype()));
  }

 private:
  absl::Status Check(const Tensor& x) {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(x));
    SLUICE_ASSIGN_OR_RETURN(const int64_t axis,
                            internal::WrapAxis(options_.axis, x.rank()));
    by_channel_.assign(x.rank(), 1);
    const int64_t channels = by_channel_[axis] = x.shape()[axis];
    axes_ = internal::Consecutive(0, x.rank());
    axes_.erase(axes_.begin() + axis);
    for (const int64_t other : axes_) count_ *= x.shape()[other];
    for (const Operand& operand : absl::MakeSpan(operands_).subspan(1)) {
      if (IsFloat(operand.dtype()) &&
          operand.tensor().shape() == Shape{channels})
        continue;
      return InvalidArgument(
          "the statistics, the scale and the bias must each ", "hold ",
          channels, " floats");
    }
    if (!(options_.momentum >= 0 && options_.momentum <= 1))
      return InvalidArgument("the momentum must lie between 0 and 1");
    if (options_.training && count_ < 2)
      return InvalidArgument("training needs two values for each channel");
    return absl::OkStatus();
  }

  void Measure(const Tensor& x) {
    const Tensor mean = Mean(x, axes_, {.keep_dims = true});
    const Tensor centered = x - mean;
    const Tensor variance =
        Mean(centered * centered, axes_, {.keep_dims = true});
    const auto count = static_cast<double>(count_);
    mean_ = StopGradient(Reshape(mean, {-1}));
    variance_ = StopGradient(Reshape(variance, {-1}) * (count / (count - 1)));
  }

  const std::vector<Operand>& operands_;
  const BatchNormOptions& options_;
  Shape by_channel_;
  internal::Ints axes_;
  int64_t count_ = 1;  // Of the values in a channel.
  Tensor mean_;
  Tensor variance_;
};

}  // namespace

Tensor BatchNorm(const Operand& x, const Operand& running_mean,
                 const Operand& running_variance,
                 const BatchNormOptions& options) {
  std::vector<Operand> operands = {x, running_mean, running_variance};
  if (options.scale) operands.emplace_back(*options.scale);
  if (options.bias) operands.emplace_back(*options.bias);
  BatchNormalizer normalizer(operands, options);
  Tensor y = internal::Compose("BatchNorm", operands, [&](const Tensor& x) {
    return normalizer.Normalize(x);
  });
  // A call can hold only one update.
  for (int slot = 1; options.training && y.ok() && slot <= 2; ++slot) {
    const Tensor updated = internal::Compose(
        "BatchNorm", operands, [&] { return normalizer.Update(slot); });
    if (!updated.ok()) y = updated;
  }
  return y;
}

}  // namespace sluice
