// Small random changes that keep an input well formed.

#ifndef SLUICE_TESTS_FUZZ_MUTATE_H_
#define SLUICE_TESTS_FUZZ_MUTATE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "google/protobuf/message.h"
#include "sluice/tests/fuzz/target.h"

namespace sluice::fuzz {

// Mostly small or close to `near`; otherwise at the edge of some type or limit.
int64_t WildInteger(Dice& dice, int64_t near);
double WildReal(Dice& dice);

// Changes, adds, removes or moves one field at any depth. Strings and messages
// come from `donor`, which has the same type and is another object.
void MutateMessage(google::protobuf::Message& message,
                   const google::protobuf::Message& donor, Dice& dice);

// Replaces a number, or a word or a line by one of `donor`'s.
std::string MutateText(std::string_view text, std::string_view donor,
                       Dice& dice);

}  // namespace sluice::fuzz

#endif  // SLUICE_TESTS_FUZZ_MUTATE_H_
