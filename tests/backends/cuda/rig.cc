#include "sluice/tests/backends/cuda/rig.h"

#include <cuda.h>

#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/log/check.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink_registry.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

void CudaTest::SetUp() {
  // Warnings come here instead of going to standard error.
  static std::once_flag once;
  std::call_once(once, absl::InitializeLog);
  absl::AddLogSink(this);
  absl::StatusOr<Rig> rig = SetUpRig();
  if (!rig.ok()) GTEST_SKIP() << rig.status().message();
  rig_ = *std::move(rig);
}

void CudaTest::TearDown() {
  queue_ = nullptr;
  memory_.clear();
  TearDownRig(rig_);
  absl::RemoveLogSink(this);
  EXPECT_EQ(TakeWarnings(), std::vector<std::string>());
}

absl::StatusOr<Session> CudaTest::Create(const Program& program,
                                         SessionOptions options) const {
  options.device = Device::Cuda();
  options.cuda.cache_directory = rig_.cache_directory;
  SLUICE_ASSIGN_OR_RETURN(
      auto backend,
      OpenCudaBackend(0, options.cuda, rig_.toolkit, rig_.allow_threads));
  return SessionFactory::Create(program, options, std::move(backend));
}

void CudaTest::Send(const absl::LogEntry& entry) {
  if (entry.log_severity() < absl::LogSeverity::kWarning) return;
  // The builder's: random programs have updates that nothing reads.
  if (entry.source_basename() == "unread_updates.cc") return;
  const std::scoped_lock lock(mutex_);
  warnings_.emplace_back(entry.text_message());
}

std::vector<std::string> CudaTest::TakeWarnings() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(warnings_, {});
}

Queue& CudaTest::CallersQueue() {
  if (queue_ == nullptr) {
    gpu_ = Gpu::Open(*rig_.toolkit.driver().value(), 0).value();
    CHECK_OK(gpu_->Enter([&] {
      queue_ = Queue::Create(*gpu_, nullptr, 1 << 20).value();
      return absl::OkStatus();
    }));
  }
  return *queue_;
}

CUstream CudaTest::CallersStream() { return CallersQueue().stream(); }

BufferView CudaTest::ToDevice(const Array& array, int64_t offset) {
  Queue& queue = CallersQueue();
  CUdeviceptr address = 0;
  CHECK_OK(gpu_->Enter([&] {
    memory_.push_back(
        Allocate(*gpu_, offset + array.type().byte_size()).value());
    address = ToDevicePointer(memory_.back().get()) + offset;
    SLUICE_RETURN_IF_ERROR(queue.Upload(array.bytes(), address));
    return queue.Wait();
  }));
  return {ToPointer(address), array.type(), Device::Cuda()};
}

Array CudaTest::ToHost(const BufferView& view) {
  Queue& queue = CallersQueue();
  Array array = Array::Zeros(view.type()).value();
  SLUICE_EXPECT_OK(gpu_->Enter([&] {
    SLUICE_RETURN_IF_ERROR(
        queue.Download(ToDevicePointer(view.data()), array.mutable_bytes()));
    return queue.Wait();
  }));
  return array;
}

}  // namespace sluice::cuda
