// The optimizers' formulas. They follow `torch.optim`, with its defaults.

#ifndef KERF_PASSES_STATE_OPTIMIZERS_H
#define KERF_PASSES_STATE_OPTIMIZERS_H

#include "dialects/graph/Formula.h"

namespace kerf {

/// What an optimizer reads, and the `weight` and `state` that it replaces.
struct OptimizerStep : graph::Formula {
  using Formula::Formula;

  graph::Indexed rate, decay, gradient, weight;
  llvm::SmallVector<graph::Indexed> state;
  /// 1 - beta^step.
  std::function<graph::Indexed(double beta)> debias;
};

struct OptimizerRecipe {
  llvm::StringRef name;
  void (*step)(OptimizerStep &);
  llvm::ArrayRef<llvm::StringRef> states;
  double learningRate, weightDecay;
};

inline void stepAdamW(OptimizerStep &f) {
  using namespace graph;
  constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;
  auto average = [&](const Indexed &old, const Indexed &now, double beta) {
    return f.add(f.mul(old, f.number(beta)), f.mul(now, f.number(1 - beta)));
  };
  Indexed mean = f.state[0] = average(f.state[0], f.gradient, kBeta1);
  Indexed square = f.state[1] =
      average(f.state[1], f.mul(f.gradient, f.gradient), kBeta2);
  Indexed spread =
      f.add(f.mul(f.map<SqrtOp>(square), f.map<RsqrtOp>(f.debias(kBeta2))),
            f.number(kEpsilon));
  Indexed decayed = f.mul(f.weight, f.sub(f.number(1), f.mul(f.rate, f.decay)));
  f.weight = f.sub(decayed,
                   f.mul(f.div(f.rate, f.debias(kBeta1)), f.div(mean, spread)));
}

inline void stepSgd(OptimizerStep &f) {
  graph::Indexed slope = f.add(f.gradient, f.mul(f.weight, f.decay));
  f.weight = f.sub(f.weight, f.mul(slope, f.rate));
}

/// Null if there is none of that name.
inline const OptimizerRecipe *findOptimizer(llvm::StringRef name) {
  static constexpr llvm::StringRef kMoments[] = {"exp_avg", "exp_avg_sq"};
  static constexpr OptimizerRecipe kRecipes[] = {
      {"adamw", stepAdamW, kMoments, 1e-3, 1e-2},
      {"sgd", stepSgd, {}, 1e-3, 0}};
  for (const OptimizerRecipe &recipe : kRecipes)
    if (recipe.name == name)
      return &recipe;
  return nullptr;
}

} // namespace kerf

#endif // KERF_PASSES_STATE_OPTIMIZERS_H
