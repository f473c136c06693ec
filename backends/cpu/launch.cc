#include "sluice/backends/cpu/launch.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/kernel/code.h"

namespace sluice::cpu {
namespace {

class LaunchKernel final : public Kernel {
 public:
  LaunchKernel(const lowering::LaunchStep& step, Compilation& compilation)
      : code_(internal::FindKernel(compilation.users_kernels,
                                   step.launch.kernel)),
        words_(internal::LaunchWords(step)),
        items_(ElementCount(step.launch.extents)),
        state_(compilation.AddState([count = words_.size()] {
          auto state = std::make_unique<State>();
          state->words.resize(count);
          return state;
        })) {
    // An item may cost anything, so even a few are shared out.
    const auto threads =
        static_cast<int>(std::min<int64_t>(items_, compilation.threads));
    cost_ = {Cost::kGrainNs + static_cast<double>(items_) / threads, threads};
  }

  void Run(Context& context) const override {
    int64_t* words = static_cast<State&>(*context.states[state_]).words.data();
    for (int i = 0; i < words_.size(); ++i) {
      const auto* address = std::get_if<lowering::Address>(&words_[i]);
      words[i] = address != nullptr
                     ? reinterpret_cast<int64_t>(context.At(*address))
                     : static_cast<int64_t>(std::get<uint64_t>(words_[i]));
    }
    const auto run = [&](int64_t begin, int64_t end) {
      code_.run_range(words, begin, end);
    };
    if (cost_.threads == 1) {
      run(0, items_);
    } else {
      BalancedFor(items_, run);
    }
  }

 private:
  struct State : KernelState {
    std::vector<int64_t> words;
  };

  const internal::KernelCode& code_;
  std::vector<internal::LaunchWord> words_;
  int64_t items_;
  int state_;
};

}  // namespace

KernelPtr CompileLaunch(const lowering::LaunchStep& step,
                        Compilation& compilation) {
  return std::make_unique<LaunchKernel>(step, compilation);
}

}  // namespace sluice::cpu
