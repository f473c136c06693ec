// What the collectives of a plan add up to.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_COMMUNICATION_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_COMMUNICATION_H_

#include <string>
#include <vector>

#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

// Whether it is a collective, or has one at any depth.
bool Communicates(const Work& work);
bool Communicates(const Block& block);

// What each member sends, with the algorithms that send least.
double SentBytes(const CollectiveStep& step);

// Of one run of a block. A loop with a condition counts as one pass, and of
// branches the one that sends most.
struct Traffic {
  double collectives = 0;
  double sent_bytes = 0;
};
Traffic TrafficOf(const Block& block);

// What replicas must have in common to run their blocks together.
struct CommunicationOutline {
  // The collectives in order, within their branches and loops.
  std::string text;
  std::vector<ReplicaGroups> groups;  // Each once.
};
CommunicationOutline OutlineOf(const Block& block);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_COMMUNICATION_H_
