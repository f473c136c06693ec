// Early returns for absl::Status and absl::StatusOr.

#ifndef SLUICE_IR_STATUS_MACROS_H_
#define SLUICE_IR_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define SLUICE_RETURN_IF_ERROR(...)                                        \
  do {                                                                     \
    if (absl::Status sluice_status = (__VA_ARGS__); !sluice_status.ok()) { \
      return sluice_status;                                                \
    }                                                                      \
  } while (false)

// SLUICE_ASSIGN_OR_RETURN(Array array, Array::Allocate(type));
#define SLUICE_ASSIGN_OR_RETURN(target, ...)                         \
  SLUICE_ASSIGN_OR_RETURN_AS(SLUICE_JOIN(result_, __LINE__), target, \
                             __VA_ARGS__)

#define SLUICE_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                          \
  if (!result.ok()) return std::move(result).status();  \
  target = *std::move(result)
#define SLUICE_JOIN(a, b) SLUICE_JOIN_EXPANDED(a, b)
#define SLUICE_JOIN_EXPANDED(a, b) a##b

#endif  // SLUICE_IR_STATUS_MACROS_H_
