// Times an ONNX model with its tensors already on the device, for benchmark.py.
//
// Usage: time_model DEVICE MODEL.onnx TAIL.npy INPUT.npy...
//
// Each input's elements are repeated to fill its tensor, and the last elements
// of the first output go to TAIL.npy. Prints JSON: the milliseconds of a run,
// and of a plain copy of as many bytes as the first input and output both have.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/tensor_files.h"

namespace sluice {
namespace {

constexpr int64_t kTailElements = 1 << 16;

// The benchmark's tensors: on a GPU if there is a queue, else on the host.
class Tensors {
 public:
  explicit Tensors(cuda::Queue* queue) : queue_(queue) {}

  absl::StatusOr<BufferView> Make(const TensorType& type) {
    if (queue_ == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(host_.emplace_back(), Array::Zeros(type));
      return BufferView::Writing(host_.back());
    }
    SLUICE_ASSIGN_OR_RETURN(device_.emplace_back(),
                            cuda::Allocate(queue_->gpu(), type.byte_size()));
    return BufferView(device_.back().get(), type,
                      Device::Cuda(queue_->gpu().info().index));
  }

  absl::Status Fill(const BufferView& view, absl::Span<const std::byte> tile) {
    const size_t bytes = view.type().byte_size();
    for (size_t done = 0; done < bytes && !tile.empty(); done += tile.size()) {
      const auto piece = tile.subspan(0, bytes - done);
      std::byte* target = static_cast<std::byte*>(view.mutable_data()) + done;
      if (queue_ == nullptr) {
        std::ranges::copy(piece, target);
      } else {
        SLUICE_RETURN_IF_ERROR(
            queue_->Upload(piece, cuda::ToDevicePointer(target)));
      }
    }
    return queue_ == nullptr ? absl::OkStatus() : queue_->Wait();
  }

  absl::StatusOr<Array> Tail(const BufferView& view) {
    const TensorType& type = view.type();
    SLUICE_ASSIGN_OR_RETURN(
        Array tail,
        Array::Zeros(
            {type.dtype, {std::min(type.element_count(), kTailElements)}}));
    const absl::Span<std::byte> bytes = tail.mutable_bytes();
    const std::byte* source = static_cast<const std::byte*>(view.data()) +
                              type.byte_size() - bytes.size();
    if (queue_ == nullptr) {
      std::copy_n(source, bytes.size(), bytes.data());
      return tail;
    }
    SLUICE_RETURN_IF_ERROR(
        queue_->Download(cuda::ToDevicePointer(source), bytes));
    SLUICE_RETURN_IF_ERROR(queue_->Wait());
    return tail;
  }

  absl::Status Copy(const BufferView& from, const BufferView& to) {
    const size_t bytes =
        std::min(from.type().byte_size(), to.type().byte_size());
    if (queue_ == nullptr) {
      std::memcpy(to.mutable_data(), from.data(), bytes);
      return absl::OkStatus();
    }
    SLUICE_RETURN_IF_ERROR(queue_->gpu().driver().MemcpyDtoDAsync(
        cuda::ToDevicePointer(to.data()), cuda::ToDevicePointer(from.data()),
        bytes, queue_->stream()));
    return queue_->Wait();
  }

 private:
  cuda::Queue* queue_;
  std::vector<Array> host_;
  std::vector<cuda::DeviceMemory> device_;
};

// As contestants.py times the peers.
absl::StatusOr<double> MedianMilliseconds(
    absl::FunctionRef<absl::Status()> run) {
  using Clock = std::chrono::steady_clock;
  for (int i = 0; i < 3; ++i) SLUICE_RETURN_IF_ERROR(run());
  std::vector<double> times;
  double total = 0;
  while (times.size() < 5 || (total < 500 && times.size() < 10000)) {
    const Clock::time_point start = Clock::now();
    SLUICE_RETURN_IF_ERROR(run());
    times.push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start)
            .count());
    total += times.back();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// `files` are the arguments after the device.
absl::Status TimeModel(Device device, absl::Span<const std::string> files,
                       Tensors tensors) {
  SLUICE_ASSIGN_OR_RETURN(const Program program, ImportOnnx(files[0]));
  SLUICE_ASSIGN_OR_RETURN(Session session,
                          Session::Create(program, {.device = device}));
  if (files.size() != 2 + session.inputs().size()) {
    return InvalidArgument("the model has ", session.inputs().size(),
                           " inputs");
  }
  std::vector<BufferView> inputs;
  for (const NamedType& port : session.inputs()) {
    SLUICE_ASSIGN_OR_RETURN(Array tile, LoadNpy(files[2 + inputs.size()]));
    SLUICE_ASSIGN_OR_RETURN(tile, tile.Cast(port.type.dtype));
    SLUICE_ASSIGN_OR_RETURN(const BufferView view, tensors.Make(port.type));
    SLUICE_RETURN_IF_ERROR(tensors.Fill(view, tile.bytes()));
    inputs.push_back(view);
  }
  std::vector<BufferView> outputs;
  for (const NamedType& port : session.outputs()) {
    SLUICE_ASSIGN_OR_RETURN(const BufferView view, tensors.Make(port.type));
    outputs.push_back(view);
  }
  if (outputs.empty()) return InvalidArgument("the model has no output");

  SLUICE_ASSIGN_OR_RETURN(const double run_ms, MedianMilliseconds([&] {
                            return session.RunInto(inputs, outputs);
                          }));
  SLUICE_ASSIGN_OR_RETURN(const Array tail, tensors.Tail(outputs[0]));
  SLUICE_RETURN_IF_ERROR(SaveNpy(tail, files[1]));
  SLUICE_ASSIGN_OR_RETURN(const double copy_ms, MedianMilliseconds([&] {
                            return tensors.Copy(inputs[0], outputs[0]);
                          }));
  absl::PrintF("{\"ms\": %g, \"copy_ms\": %g}\n", run_ms, copy_ms);
  return absl::OkStatus();
}

absl::Status Main(absl::Span<const std::string> arguments) {
  if (arguments.size() < 4) {
    return InvalidArgument(
        "usage: time_model DEVICE MODEL.onnx TAIL.npy INPUT.npy...");
  }
  SLUICE_ASSIGN_OR_RETURN(const Device device, Device::Parse(arguments[0]));
  const auto files = arguments.subspan(1);
  if (device == Device::Cpu())
    return TimeModel(device, files, Tensors(nullptr));
  SLUICE_ASSIGN_OR_RETURN(const cuda::Driver* driver, cuda::OpenDriver());
  SLUICE_ASSIGN_OR_RETURN(const auto gpu,
                          cuda::Gpu::Open(*driver, device.index()));
  return gpu->Enter([&] {
    SLUICE_ASSIGN_OR_RETURN(const auto queue,
                            cuda::Queue::Create(*gpu, nullptr, 16 << 20));
    return TimeModel(device, files, Tensors(queue.get()));
  });
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  const absl::Status status =
      sluice::Main(std::vector<std::string>(argv + 1, argv + argc));
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
