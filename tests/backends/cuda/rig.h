// A test of the CUDA backend. The same tests are linked with the simulation and
// with the machine's own GPU.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_RIG_H_
#define SLUICE_TESTS_BACKENDS_CUDA_RIG_H_

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/backends/buffer_view.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"

#define SLUICE_EXPECT_OK(...) EXPECT_EQ((__VA_ARGS__), absl::OkStatus())
#define SLUICE_ASSERT_OK(...) ASSERT_EQ((__VA_ARGS__), absl::OkStatus())

namespace sluice::cuda {

class Simulator;

// What the tests run on.
struct Rig {
  Toolkit toolkit;
  std::shared_ptr<Simulator> simulator;  // Null on a real GPU.
  std::string cache_directory;
  // cuCtxSynchronize, inside Gpu::Enter. Returns whether it succeeded.
  std::function<bool()> wait_for_device;
  // Gives the GPU one multiprocessor. Null on a real one.
  std::function<void()> shrink;
  bool allow_threads = true;  // As OpenCudaBackend's.
};

// Each test binary links one definition of these. An error skips the test.
absl::StatusOr<Rig> SetUpRig();
void TearDownRig(Rig& rig);

// A warning that a test does not take fails it. So a fall-back to the stream,
// or from a library to slow kernels, never passes for the real thing.
//
// A test in which a kernel waits for the host has "Host" in its name. Those
// hang under compute-sanitizer.
class CudaTest : public testing::Test, private absl::LogSink {
 protected:
  void SetUp() override;
  void TearDown() override;

  // On cuda:0, whatever options.device says.
  absl::StatusOr<Session> Create(const Program& program,
                                 SessionOptions options = {}) const;
  std::vector<std::string> TakeWarnings();

  // What a caller with tensors and a stream of its own has.
  CUstream CallersStream();
  // A new copy of `array`, which starts `offset` bytes into its allocation.
  BufferView ToDevice(const Array& array, int64_t offset = 0);
  // After all work on the caller's stream.
  Array ToHost(const BufferView& view);

  Rig rig_;

 private:
  void Send(const absl::LogEntry& entry) override;
  Queue& CallersQueue();

  std::mutex mutex_;
  std::vector<std::string> warnings_;
  std::unique_ptr<Gpu> gpu_;
  std::vector<DeviceMemory> memory_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_RIG_H_
