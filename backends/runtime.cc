#include "sluice/backends/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "sluice/backends/cuda/driver/memory_limit.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/device.h"
#include "sluice/backends/session/runtime_state.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

using Gpus = std::vector<cuda::GpuInfo>;

constexpr char kVisibleDevices[] = "CUDA_VISIBLE_DEVICES";

struct Runtime {
  std::mutex mutex;
  internal::RuntimeState state = {
      .probe = cuda::ProbeGpus,
      .warn = [](std::string_view message) { LOG(WARNING) << message; }};
};

Runtime& TheRuntime() {
  static absl::NoDestructor<Runtime> runtime;
  return *runtime;
}

internal::RuntimeState Snapshot() {
  const std::scoped_lock lock(TheRuntime().mutex);
  return TheRuntime().state;
}

bool IsCpuOnly(const std::vector<int>& ids) { return ids == std::vector{-1}; }

std::string Describe(const RuntimeOptions& options) {
  return absl::StrCat(
      "gpus [", absl::StrJoin(options.gpus.ids(), ","), "], memory limit ",
      options.gpu_memory_limit ? absl::StrCat(*options.gpu_memory_limit)
                               : "none",
      " and parallel threads ", options.allow_parallel_threads ? "on" : "off");
}

// What shows these GPUs, and no others, to a child process. The ids index the
// entries that the variable has already, which may be UUIDs.
std::string VisibleDevices(const std::vector<int>& ids) {
  const char* present = std::getenv(kVisibleDevices);
  if (present == nullptr) return absl::StrJoin(ids, ",");
  const std::vector<std::string_view> entries = absl::StrSplit(present, ',');
  std::vector<std::string_view> kept;
  for (int id : ids) {
    if (id < entries.size()) kept.push_back(entries[id]);
  }
  return absl::StrJoin(kept, ",");
}

absl::Status TakeEffect(const RuntimeOptions& options,
                        const internal::RuntimeState& state) {
  const std::vector<int>& ids = options.gpus.ids();
  if (IsCpuOnly(ids)) {
    setenv(kVisibleDevices, "", /*replace=*/1);
    return absl::OkStatus();
  }
  // Probing starts the driver, which a child made by fork() could then not use.
  if (ids.empty() && !options.gpu_memory_limit) return absl::OkStatus();
  const Gpus gpus = state.probe().value_or(Gpus());
  if (gpus.empty()) return absl::OkStatus();
  for (int id : ids) {
    if (id < gpus.size()) continue;
    return InvalidArgument("there is no GPU ", id, ": the ids go up to ",
                           gpus.size() - 1);
  }
  for (const cuda::GpuInfo& gpu : gpus) {
    if (options.gpu_memory_limit &&
        (ids.empty() || std::ranges::count(ids, gpu.index) > 0)) {
      cuda::LimitGpuMemory(gpu.index, *options.gpu_memory_limit);
    }
  }
  // The driver has read the variable by now, so this process keeps its numbers.
  if (ids.size() > 1) {
    setenv(kVisibleDevices, VisibleDevices(ids).c_str(), /*replace=*/1);
  }
  return absl::OkStatus();
}

}  // namespace

GpuIds::GpuIds(std::vector<int> ids) : ids_(std::move(ids)) {
  if (IsCpuOnly(ids_)) return;
  for (int id : ids_) {
    if (id < 0) {
      status_ = InvalidArgument("GPU id ", id, " is negative; only -1, alone, ",
                                "has a meaning: the CPU");
      return;
    }
  }
  std::vector<int> sorted = ids_;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted);
      twice != sorted.end()) {
    status_ = InvalidArgument("GPU ", *twice, " is listed twice");
  }
}

GpuIds::GpuIds(std::string_view text) {
  std::vector<int> ids;
  for (std::string_view piece : absl::StrSplit(text, ',')) {
    if (absl::SimpleAtoi(piece, &ids.emplace_back())) continue;
    status_ = InvalidArgument(Quoted(text),
                              " is not a list of GPU ids, such as 0,1 or -1");
    return;
  }
  *this = GpuIds(std::move(ids));
}

absl::Status InitializeRuntime(const RuntimeOptions& options) {
  SLUICE_RETURN_IF_ERROR(options.gpus.status());
  if (const double limit = options.gpu_memory_limit.value_or(1);
      !(limit > 0 && limit <= 1)) {
    return InvalidArgument("the GPU memory limit is a fraction above 0 and at ",
                           "most 1, not ", limit);
  }
  std::unique_lock lock(TheRuntime().mutex);
  internal::RuntimeState& state = TheRuntime().state;
  if (!state.record) {
    SLUICE_RETURN_IF_ERROR(TakeEffect(options, state));
    state.record = options;
  } else if (state.record != options) {
    const std::string message =
        absl::StrCat("Sluice has already been initialized with ",
                     Describe(*state.record), "; ignoring ", Describe(options));
    const auto warn = state.warn;
    lock.unlock();  // A log sink may call back.
    warn(message);
  }
  return absl::OkStatus();
}

std::optional<RuntimeOptions> InitializedRuntime() { return Snapshot().record; }

Device Device::Default() {
  const internal::RuntimeState state = Snapshot();
  std::vector<int> ids = state.record.value_or(RuntimeOptions()).gpus.ids();
  if (IsCpuOnly(ids)) return Cpu();
  const Gpus gpus = state.probe().value_or(Gpus());
  if (ids.empty()) {
    for (const cuda::GpuInfo& gpu : gpus) ids.push_back(gpu.index);
  }
  for (int id : ids) {
    if (id < gpus.size() && gpus[id].CheckSupported().ok()) return Cuda(id);
  }
  return Cpu();
}

namespace internal {

RuntimeState ExchangeRuntimeState(RuntimeState state) {
  const std::scoped_lock lock(TheRuntime().mutex);
  return std::exchange(TheRuntime().state, std::move(state));
}

absl::StatusOr<SessionOptions> ObeyRuntime(SessionOptions options) {
  const RuntimeOptions record = InitializedRuntime().value_or(RuntimeOptions());
  if (!record.allow_parallel_threads && options.threads >= 0)
    options.threads = 1;
  const std::vector<int>& ids = record.gpus.ids();
  const bool unlisted =
      ids.size() > 1 && std::ranges::count(ids, options.device.index()) == 0;
  if (options.device.kind() == Device::Kind::kCuda &&
      (IsCpuOnly(ids) || unlisted)) {
    return FailedPrecondition(
        options.device, " is ruled out: the runtime was initialized with ",
        "the GPUs ", absl::StrJoin(ids, ","));
  }
  return options;
}

}  // namespace internal
}  // namespace sluice
