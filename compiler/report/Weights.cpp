#include "compiler/report/Weights.h"

#include "runtime/format/Stack.h"

#include <cmath>
#include <map>
#include <unordered_map>

namespace kerf::report {

/// The share that a device holds of the part of a stored dimension which `view`
/// covers. A dimension of the view splits the slowest stored one that it spans.
static double localShare(const ParameterView &view, int64_t storedStride,
                         int64_t storedSize) {
  double share = 1;
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    int64_t reach = (view.shape[dim] - 1) * view.strides[dim];
    if (reach >= storedStride && reach < storedStride * storedSize)
      share *= static_cast<double>(view.localShape[dim]) /
               static_cast<double>(view.shape[dim]);
  }
  return share;
}

static Weight joinViews(const std::vector<const ParameterView *> &views) {
  const ParameterView &first = *views.front();
  Weight weight{first.name, first.storedShape, {}, false};
  int64_t stride = elementsOf(weight.shape);
  for (int64_t size : weight.shape) {
    stride /= size;
    // Views that start at different places lie side by side along this
    // dimension.
    std::map<int64_t, double> shares;
    for (const ParameterView *view : views) {
      double &share = shares[view->offset / stride % size];
      share = std::max(share, localShare(*view, stride, size));
    }
    int64_t local = 0, end = size;
    for (auto piece = shares.rbegin(); piece != shares.rend(); ++piece) {
      local +=
          std::llround(static_cast<double>(end - piece->first) * piece->second);
      end = piece->first;
    }
    weight.localShape.push_back(local);
  }
  for (const ParameterView *view : views)
    weight.isPadded |= view->isPadded;
  return weight;
}

std::vector<Weight> weightsOf(const std::vector<ParameterView> &parameters) {
  std::unordered_map<std::string_view, std::vector<const ParameterView *>>
      views;
  for (const ParameterView &parameter : parameters)
    views[parameter.name].push_back(&parameter);
  std::vector<Weight> weights;
  for (const ParameterView &parameter : parameters) {
    const std::vector<const ParameterView *> &all = views[parameter.name];
    if (all.front() != &parameter)
      continue;
    Weight weight = joinViews(all);
    if (!parameter.isStacked) {
      weights.push_back(std::move(weight));
      continue;
    }
    for (Shape *shape : {&weight.shape, &weight.localShape})
      shape->erase(shape->begin());
    for (int64_t index = 0; index < parameter.shape.front(); ++index)
      weights.emplace_back(weight).name =
          format::nameInStack(weight.name, index);
  }
  return weights;
}

int64_t countParameters(const std::vector<Weight> &weights) {
  int64_t count = 0;
  for (const Weight &weight : weights)
    count += elementsOf(weight.shape);
  return count;
}

} // namespace kerf::report
