// The layers of neural networks. On f16 and bf16 they compute in f32 and round
// at the end.

#ifndef SLUICE_OPS_NN_H_
#define SLUICE_OPS_NN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/ops/dim.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// [..., M, K] by [..., K, N], where the leading axes broadcast. As in NumPy, a
// rank-1 operand is a vector, and its axis is absent from the result.
Tensor MatMul(const Operand& a, const Operand& b);

// Each list has an entry for every spatial axis, one for all, or none.
struct ConvOptions {
  std::optional<Tensor> bias = std::nullopt;  // [O].
  std::vector<int64_t> strides = {};
  std::vector<int64_t> padding = {};
  std::vector<int64_t> padding_high = {};  // If it differs from `padding`.
  std::vector<int64_t> dilations = {};
  int64_t groups = 1;
};

// Cross-correlates [N, C, one to three spatial axes], padded with zeros, with
// weights [O, C / groups, window...].
Tensor Conv(const Operand& x, const Operand& weights,
            const ConvOptions& options = {});

// Lists are as in ConvOptions.
struct PoolOptions {
  std::vector<int64_t> strides = {};  // The window, by default.
  std::vector<int64_t> padding = {};
  std::vector<int64_t> padding_high = {};
  std::vector<int64_t> dilations = {};
  // Whether an average counts the padding as zeros.
  bool count_padding = false;
};

// Over the windows of [N, C, one to three spatial axes].
Tensor MaxPool(const Operand& x, const std::vector<int64_t>& window,
               const PoolOptions& options = {});
Tensor AveragePool(const Operand& x, const std::vector<int64_t>& window,
                   const PoolOptions& options = {});

Tensor Softmax(const Operand& x, const Axes& axes = -1);
Tensor LogSoftmax(const Operand& x, const Axes& axes = -1);

struct NormOptions {
  // Both broadcast against x.
  std::optional<Tensor> scale = std::nullopt;
  std::optional<Tensor> bias = std::nullopt;
  Axes axes = -1;
  double epsilon = 1e-5;
};

// (x - mean) / sqrt(variance + epsilon) * scale + bias.
Tensor LayerNorm(const Operand& x, const NormOptions& options = {});
// x / sqrt(mean(x * x) + epsilon) * scale + bias.
Tensor RmsNorm(const Operand& x, const NormOptions& options = {});

struct BatchNormOptions {
  // Both have an element for each channel, and the dtype of x.
  std::optional<Tensor> scale = std::nullopt;
  std::optional<Tensor> bias = std::nullopt;
  // Normalises by the batch's own statistics, and moves the running ones toward
  // those, in place. The variance that they take is the unbiased one.
  bool training = false;
  double momentum = 0.1;  // The batch's share of the running statistics.
  double epsilon = 1e-5;
  int64_t axis = 1;  // Of the channels.
};

// Normalises each channel over all the other axes. The running statistics are
// floats with an element for each channel.
Tensor BatchNorm(const Operand& x, const Operand& running_mean,
                 const Operand& running_variance,
                 const BatchNormOptions& options = {});

struct RotaryOptions {
  double base = 10000;
  // Whether a pair is two adjacent elements, or else one from each half.
  bool interleaved = false;
  // How many elements turn, from the first. By default, all.
  std::optional<int64_t> width = std::nullopt;
};

// Turns pair i of the last axis by the angle position * base^(-2i / width).
// `positions` broadcasts against the other axes.
Tensor Rotary(const Operand& x, const Operand& positions,
              const RotaryOptions& options = {});

// x times the normal distribution function at x, and its tanh approximation.
Tensor Gelu(const Operand& x);
Tensor GeluTanh(const Operand& x);
// x * sigmoid(x).
Tensor Silu(const Operand& x);
// log(1 + exp(x)), without overflow.
Tensor Softplus(const Operand& x);

}  // namespace sluice

#endif  // SLUICE_OPS_NN_H_
