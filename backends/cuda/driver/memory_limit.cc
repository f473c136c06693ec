#include "sluice/backends/cuda/driver/memory_limit.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/ir/errors.h"

namespace sluice::cuda {
namespace {

struct Account {
  double fraction = 1;
  int64_t held_bytes = 0;
};

struct Ledger {
  std::mutex mutex;
  std::map<int, Account> accounts;
};

Ledger& TheLedger() {
  static absl::NoDestructor<Ledger> ledger;
  return *ledger;
}

}  // namespace

void LimitGpuMemory(int index, double fraction) {
  const std::scoped_lock lock(TheLedger().mutex);
  TheLedger().accounts[index].fraction = fraction;
}

absl::Status ClaimGpuMemory(const GpuInfo& gpu, int64_t bytes) {
  const std::scoped_lock lock(TheLedger().mutex);
  Account& account = TheLedger().accounts[gpu.index];
  const auto limit = static_cast<int64_t>(
      account.fraction * static_cast<double>(gpu.memory_bytes));
  const int64_t left = std::max<int64_t>(limit - account.held_bytes, 0);
  // Without a limit the driver decides, and knows about other processes too.
  if (account.fraction < 1 && bytes > left) {
    return ResourceExhausted("out of memory on cuda:", gpu.index, ": ", bytes,
                             " bytes are needed, but ", left,
                             " are free under the limit of ", limit);
  }
  account.held_bytes += bytes;
  return absl::OkStatus();
}

void ReleaseGpuMemory(const GpuInfo& gpu, int64_t bytes) {
  const std::scoped_lock lock(TheLedger().mutex);
  TheLedger().accounts[gpu.index].held_bytes -= bytes;
}

}  // namespace sluice::cuda
