#include "sluice/backends/kernel/kernel.h"

#include <string_view>

#include "sluice/backends/kernel/code.h"

namespace sluice {

std::string_view Kernel::name() const { return code_->name; }

}  // namespace sluice
