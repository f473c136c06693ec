#include "sluice/backends/session/family/cached_runs.h"

#include <algorithm>
#include <utility>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

using internal::Caches;

namespace {

absl::StatusOr<bool> HasZero(const Array& mask) {
  SLUICE_ASSIGN_OR_RETURN(const Array flags, mask.Cast(kBool));
  return std::ranges::count(flags.values<bool>(), false) > 0;
}

// `type` is longer along `axis` alone.
absl::StatusOr<Array> PaddedWithZeros(const Array& array,
                                      const TensorType& type, int axis) {
  SLUICE_ASSIGN_OR_RETURN(Array padded, Array::Zeros(type));
  const int64_t count =
      ElementCount({type.shape.begin(), type.shape.begin() + axis});
  const absl::Span<std::byte> to = padded.mutable_bytes();
  for (int64_t i = 0; i < count; ++i) {
    const size_t each = array.bytes().size() / count;
    std::copy_n(array.bytes().data() + i * each, each,
                to.data() + i * (to.size() / count));
  }
  return padded;
}

}  // namespace

std::vector<std::string> CachedRuns::OptionalInputs() const {
  if (!caches_.are_kept) return {};
  return {caches_.mask_of_ones, caches_.positions};
}

Sizes CachedRuns::WithLength(Sizes sizes) const {
  if (caches_.are_kept) sizes[caches_.length] = kept_length_;
  return sizes;
}

int64_t CachedRuns::CapacityFor(const Sizes& sizes) const {
  const bool fits =
      sizes.at(caches_.length) + caches_.Added(sizes) <= storage_.capacity();
  return fits && storage_.capacity() > 0 ? storage_.capacity()
                                         : space_.CapacityFor(sizes);
}

int CachedRuns::CacheOfOutput(const std::string& name) const {
  const auto found =
      std::ranges::find(caches_.all, name, &Caches::Cache::present);
  return found != caches_.all.end()
             ? static_cast<int>(found - caches_.all.begin())
             : -1;
}

std::vector<NamedType> CachedRuns::OutputsOf(const ReadyPlan& plan,
                                             const Sizes& sizes) const {
  const int64_t length = sizes.at(caches_.length) + caches_.Added(sizes);
  std::vector<NamedType> outputs = ports_.outputs;
  auto own = plan.summary.outputs.begin();
  for (NamedType& output : outputs) {
    const int cache = CacheOfOutput(output.name);
    output.type = cache >= 0 ? Caches::TypeOf(caches_.all[cache], sizes, length)
                             : (own++)->type;
  }
  return outputs;
}

absl::StatusOr<bool> CachedRuns::Suits(const Sizes& sizes,
                                       const NamedTensors& tensors) const {
  const int64_t length = sizes.at(caches_.length);
  const int64_t total = length + caches_.Added(sizes);
  for (const Caches::Mask& mask : caches_.masks) {
    const BufferView* view = tensors.Find(mask.name);
    if (view == nullptr) continue;
    const int64_t extent = view->type().shape[mask.axis];
    if (!caches_.are_kept &&
        (extent != total || view->device() != Device::Cpu()))
      return false;
    if (extent == total) continue;
    return InvalidArgument("input ", Quoted(mask.name), " must span the ",
                           length, " positions of the caches and ",
                           total - length, " new ones, but is ", view->type());
  }
  if (caches_.are_kept) {
    SLUICE_RETURN_IF_ERROR(storage_.CheckFits(sizes));
    return true;
  }
  return std::ranges::all_of(caches_.all, [&](const Caches::Cache& cache) {
    const BufferView& past = *tensors.Find(cache.past);
    return past.device() == Device::Cpu() &&
           past.type() == Caches::TypeOf(cache, sizes, length);
  });
}

absl::Status CachedRuns::MakeOmittedInputs(const Sizes& sizes, bool has_gaps,
                                           NamedTensors& tensors) const {
  for (const NamedType& port : ports_.inputs) {
    if (tensors.Find(port.name) != nullptr) continue;
    if (has_gaps) {
      return InvalidArgument(
          "input ", Quoted(port.name),
          " is missing: it can be left out only while the mask hides nothing");
    }
    const SymbolicInput& input = *std::ranges::find(
        space_.family().inputs, port.name, &SymbolicInput::name);
    SLUICE_ASSIGN_OR_RETURN(
        Array made, Array::Zeros({kI64, internal::ShapeAt(input, sizes)}));
    const absl::Span<int64_t> values = made.mutable_values<int64_t>();
    for (int64_t i = 0; i < values.size(); ++i) {
      values[i] = port.name == caches_.positions
                      ? kept_length_ + i % made.shape().back()
                      : 1;
    }
    SLUICE_ASSIGN_OR_RETURN(made, made.Cast(port.type.dtype));
    tensors.Set(port.name, made);
  }
  return absl::OkStatus();
}

absl::Status CachedRuns::PadMasks(const ReadyPlan& plan,
                                  NamedTensors& tensors) const {
  for (const Caches::Mask& mask : caches_.masks) {
    const auto port =
        std::ranges::find(plan.summary.inputs, mask.name, &NamedType::name);
    SLUICE_ASSIGN_OR_RETURN(const Array given, tensors.AsArray(mask.name));
    SLUICE_ASSIGN_OR_RETURN(const Array padded,
                            PaddedWithZeros(given, port->type, mask.axis));
    tensors.Set(mask.name, padded);
  }
  return absl::OkStatus();
}

absl::Status CachedRuns::TakePasts(const NamedTensors& tensors) {
  std::vector<Array> pasts;
  for (const Caches::Cache& cache : caches_.all) {
    SLUICE_ASSIGN_OR_RETURN(pasts.emplace_back(), tensors.AsArray(cache.past));
  }
  return storage_.Assign(pasts);
}

absl::Status CachedRuns::Run(const ReadyPlanPtr& plan, const Sizes& sizes,
                             NamedTensors& tensors, PlaceOutputs place,
                             const RunOptions& options) {
  bool has_gaps = has_gaps_;
  if (caches_.are_kept && tensors.Find(caches_.mask_of_ones) != nullptr) {
    SLUICE_ASSIGN_OR_RETURN(const Array mask,
                            tensors.AsArray(caches_.mask_of_ones));
    SLUICE_ASSIGN_OR_RETURN(has_gaps, HasZero(mask));
  }
  SLUICE_RETURN_IF_ERROR(MakeOmittedInputs(sizes, has_gaps, tensors));
  SLUICE_RETURN_IF_ERROR(PadMasks(*plan, tensors));
  tensors.Set(Caches::kLengthInput, Array::Scalar(sizes.at(caches_.length)));
  SLUICE_ASSIGN_OR_RETURN(const std::vector<BufferView> inputs,
                          tensors.For(plan->summary.inputs));
  const std::vector<NamedType> ports = OutputsOf(*plan, sizes);
  SLUICE_ASSIGN_OR_RETURN(const std::vector<BufferView> all, place(ports));
  std::vector<BufferView> outputs;
  for (int i = 0; i < ports.size(); ++i) {
    if (CacheOfOutput(ports[i].name) < 0) {
      outputs.push_back(all[i]);
    } else if (all[i].device() != Device::Cpu()) {
      return InvalidArgument("output ", Quoted(ports[i].name),
                             " must lie on the host, as its past does");
    }
  }

  const int64_t capacity = CapacityFor(sizes);
  if (!caches_.are_kept) storage_.Truncate(0);
  const absl::Status reserved = storage_.Reserve(sizes, capacity);
  if (caches_.are_kept) kept_length_ = storage_.length();
  SLUICE_RETURN_IF_ERROR(reserved);
  SLUICE_RETURN_IF_ERROR(instance_.Select(plan));
  if (!caches_.are_kept) SLUICE_RETURN_IF_ERROR(TakePasts(tensors));
  SLUICE_RETURN_IF_ERROR(storage_.BeginRun(caches_.Added(sizes)));
  SLUICE_RETURN_IF_ERROR(instance_.Run(plan, inputs, outputs, options));
  storage_.EndRun(caches_.Added(sizes));
  if (caches_.are_kept) kept_length_ = storage_.length();
  has_gaps_ = has_gaps;

  for (int i = 0; i < ports.size(); ++i) {
    const int cache = CacheOfOutput(ports[i].name);
    if (cache >= 0) SLUICE_RETURN_IF_ERROR(storage_.Read(cache, all[i]));
  }
  return absl::OkStatus();
}

absl::Status CachedRuns::Truncate(int64_t length) {
  if (length < 0 || length > kept_length_) {
    return OutOfRange("the caches hold ", kept_length_.load(),
                      " positions, so they cannot be cut to ", length);
  }
  storage_.Truncate(length);
  kept_length_ = length;
  has_gaps_ &= length > 0;
  return absl::OkStatus();
}

absl::Status CachedRuns::CopyFrom(const CachedRuns& other) {
  if (!caches_.are_kept) return absl::OkStatus();
  SLUICE_RETURN_IF_ERROR(storage_.CopyFrom(other.storage_));
  kept_length_ = storage_.length();
  has_gaps_ = other.has_gaps_;
  return absl::OkStatus();
}

}  // namespace sluice
