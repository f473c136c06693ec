// A program as text for people to read. Equal programs give equal listings.

#ifndef SLUICE_IR_LISTING_H_
#define SLUICE_IR_LISTING_H_

#include <string>

#include "sluice/ir/program.h"

namespace sluice {

// The program must be verified. For example:
//
//   graph 0 "main" {
//     %0: f32[2] = input "x"
//     %1: f32[2] = variable "total"
//     %2: f32[2] = Neg#0(%0)
//     %3: f32[2] = Add#1(&%1, %0) after #0
//     output "y" = %2
//   }
//
// An ampersand marks an operand that the op updates.
std::string Listing(const Program& program);

namespace internal {

// Its value, as a listing shows it.
std::string AttributeText(const Attribute& attribute);

}  // namespace internal
}  // namespace sluice

#endif  // SLUICE_IR_LISTING_H_
