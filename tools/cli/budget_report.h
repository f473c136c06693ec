// What `schedule` says of the means by which a budget is met, and their cost.

#ifndef SLUICE_TOOLS_CLI_BUDGET_REPORT_H_
#define SLUICE_TOOLS_CLI_BUDGET_REPORT_H_

#include <string>
#include <vector>

#include "sluice/backends/memory_report.h"
#include "sluice/tools/cli/json.h"
#include "sluice/tools/view/curve.h"

namespace sluice::cli {

// Adds the totals, and the lists if the report has an explanation.
void AddBudgetJson(const MemoryReport& report, Json& json);
std::string BudgetTotalsText(const MemoryReport& report);
std::string BudgetListsText(const MemoryReport& report);

Json CurveJson(const std::vector<view::CurvePoint>& curve);
std::string CurveText(const std::vector<view::CurvePoint>& curve);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_BUDGET_REPORT_H_
