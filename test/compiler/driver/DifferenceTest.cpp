#include "compiler/driver/Difference.h"

#include <gtest/gtest.h>

#include <cmath>

namespace kerf::driver {
namespace {

using Tensors = std::map<std::string, std::vector<float>>;

format::TensorViews viewsOf(const Tensors &tensors) {
  format::TensorViews views;
  for (const auto &[name, values] : tensors)
    views[name] = {
        "F32", {std::ssize(values)}, std::as_bytes(std::span(values))};
  return views;
}

std::map<std::string, double> errors(const Tensors &actual,
                                     const Tensors &expected) {
  std::map<std::string, double> byName;
  for (const Difference &difference :
       compareTensors(viewsOf(actual), viewsOf(expected), 1e-3))
    byName[difference.name] = difference.relativeError;
  return byName;
}

TEST(Difference, ASmallGradientCannotHideBesideALargeOne) {
  auto found = errors({{"large", {100, 1}}, {"small", {0.25, 0}}},
                      {{"large", {100, 1}}, {"small", {0.5, 0}}});
  EXPECT_EQ(found["large"], 0);
  EXPECT_EQ(found["small"], 0.5);
}

TEST(Difference, RoundingErrorsAroundZeroAreNoDifference) {
  auto found = errors({{"weight", {1}}, {"bias", {1e-9}}},
                      {{"weight", {1}}, {"bias", {-1e-9}}});
  EXPECT_LT(found["bias"], 1e-5);
}

TEST(Difference, AGradientThatShouldBeZeroAndIsNotDiffers) {
  EXPECT_GT(errors({{"weight", {1}}, {"bias", {1e-4}}},
                   {{"weight", {1}}, {"bias", {0}}})["bias"],
            1e-2);
  EXPECT_EQ(errors({{"a", {1e-4}}}, {{"a", {0}}})["a"], INFINITY);
  EXPECT_EQ(errors({{"a", {0}}}, {{"a", {0}}})["a"], 0);
}

TEST(Difference, WhatIsNotFiniteEqualsNothing) {
  EXPECT_EQ(errors({{"a", {NAN, 1}}}, {{"a", {NAN, 1}}})["a"], INFINITY);
  EXPECT_EQ(errors({{"a", {INFINITY, 1}}}, {{"a", {INFINITY, 1}}})["a"],
            INFINITY);
  EXPECT_EQ(relativeError(NAN, 1), INFINITY);
}

TEST(Difference, AMissingOrMisshapenTensorDiffers) {
  auto found = errors({{"extra", {1}}, {"short", {1}}},
                      {{"lost", {1}}, {"short", {1, 1}}});
  for (const char *name : {"extra", "lost", "short"})
    EXPECT_EQ(found[name], INFINITY) << name;
}

} // namespace
} // namespace kerf::driver
