// Tests that end in every way that a test can, for runner_test.py to pick from.

#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "gtest/gtest.h"

namespace {

// Like an error of CUDA's, this lasts as long as the process.
bool device_is_lost = false;

TEST(Early, Passes) {}

TEST(Bad, Fails) {
  device_is_lost = true;
  FAIL() << "an illegal address";
}

TEST(Bad, Crashes) {
  std::cerr << "last words";
  std::abort();
}

TEST(Bad, Hangs) { pause(); }

TEST(Bad, Quits) { _exit(0); }

// As compute-sanitizer ends after it has found something.
TEST(Sly, SpoilsTheExitStatus) {
  std::cout << "an invalid write\n";
  std::atexit([] { _exit(1); });
}

TEST(Late, Skips) { GTEST_SKIP(); }

TEST(Late, Passes) { EXPECT_FALSE(device_is_lost); }

using Loops = testing::TestWithParam<const char*>;
TEST_P(Loops, Pass) {}
INSTANTIATE_TEST_SUITE_P(Target, Loops, testing::Values("AVX2", "AVX3"),
                         [](const auto& test) { return test.param; });

}  // namespace
