#include "sluice/backends/cuda/gpu_target.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/libraries/attention.h"
#include "sluice/backends/cuda/libraries/convolution.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/libraries/matmul.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using lowering::ConvStep;
using lowering::MatMulStep;

// Of each library, at any time. Lowering one plan should not need more.
constexpr size_t kMostChoices = 16 * GpuTarget::kKeptChoices;

void Append(const std::vector<int64_t>& values, std::vector<int64_t>& key) {
  key.insert(key.end(), values.begin(), values.end());
}

std::vector<int64_t> KeyOf(const lowering::LibraryStep& step) {
  const auto alignment = [](const std::optional<lowering::Address>& address) {
    return address.has_value() ? AlignmentAt(address->offset) : 0;
  };
  std::vector<int64_t> key = {static_cast<int64_t>(step.output.dtype),
                              step.output.rank(), alignment(step.epilogue.bias),
                              alignment(step.epilogue.residual),
                              int64_t{step.epilogue.relu}};
  for (const auto* view : {&step.input, &step.weights, &step.output}) {
    key.push_back(alignment(view->address));
    Append(view->shape, key);
    Append(view->strides, key);
  }
  return key;
}

std::vector<int64_t> KeyOf(const ConvStep& step) {
  std::vector<int64_t> key =
      KeyOf(static_cast<const lowering::LibraryStep&>(step));
  const auto& [strides, pad_low, pad_high, dilations] = step.sliding;
  for (const auto* values : {&strides, &pad_low, &pad_high, &dilations}) {
    Append(*values, key);
  }
  return key;
}

// Its views are all aligned alike.
std::vector<int64_t> KeyOf(const HeadAttention& step) {
  std::vector<int64_t> key = {static_cast<int64_t>(step.output.dtype),
                              std::bit_cast<int32_t>(step.scale),
                              int64_t{step.is_causal}};
  for (const auto* view : {&step.query, &step.key, &step.value, &step.output}) {
    Append(view->shape, key);
    Append(view->strides, key);
  }
  return key;
}

}  // namespace

std::optional<lowering::Needs> GpuTarget::AskLibrary(
    const lowering::Work& work) {
  const Choice algorithm = AlgorithmFor(work);
  if (absl::IsUnimplemented(algorithm.status())) return std::nullopt;
  return lowering::Needs{algorithm.ok() ? (*algorithm)->workspace_bytes() : 0};
}

template <typename Step>
GpuTarget::Choice GpuTarget::Choose(const Step& step, Choices<Step>& choices,
                                    const auto& open, auto start) {
  Key key = KeyOf(step);
  if (const Choice* made = choices.made.Find(key)) return *made;
  Choice choice;
  const absl::Status status = gpu_.Enter([&] {
    if (choices.library == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(const auto* api, open());
      SLUICE_ASSIGN_OR_RETURN(choices.library, start(gpu_, *api, allow_tf32()));
    }
    choice = choices.library->Choose(step);
    return absl::OkStatus();
  });
  if (!status.ok()) {
    // A library that will not start has refused nothing.
    choice = absl::IsResourceExhausted(status)
                 ? status
                 : absl::UnavailableError(status.message());
  } else if (absl::IsInvalidArgument(choice.status())) {
    LOG(WARNING) << "a library rejects a step, which will take a slower way: "
                 << choice.status().message();
    choice = absl::UnimplementedError(choice.status().message());
  }
  // Plans may be lowered and never compiled.
  if (choices.made.size() >= kMostChoices) {
    choices.made.KeepLatest(kMostChoices / 2);
  }
  return choices.made.Add(std::move(key), std::move(choice));
}

void GpuTarget::ForgetOldChoices() {
  for (auto* made : {&matmuls_.made, &convolutions_.made, &attentions_.made}) {
    made->ForgetIf([](const Choice& choice) {
      return !choice.ok() && !absl::IsUnimplemented(choice.status());
    });
    made->KeepLatest(kKeptChoices);
  }
}

absl::StatusOr<std::shared_ptr<Algorithm>> GpuTarget::AlgorithmFor(
    const lowering::Work& work) {
  if (const auto* step = std::get_if<MatMulStep>(&work)) {
    return Choose(*step, matmuls_, toolkit_.cublas_lt, StartMatMuls);
  }
  if (const auto* step = std::get_if<lowering::AttentionStep>(&work)) {
    const std::optional<HeadAttention> heads = AsHeadAttention(*step);
    if (!heads) return absl::UnimplementedError("cuDNN cannot compute this");
    return Choose(*heads, attentions_, toolkit_.cudnn,
                  [](const Gpu& gpu, const Cudnn& api, bool /*allow_tf32*/) {
                    return StartAttentions(gpu, api);
                  });
  }
  return Choose(std::get<ConvStep>(work), convolutions_, toolkit_.cudnn,
                StartConvolutions);
}

}  // namespace sluice::cuda
