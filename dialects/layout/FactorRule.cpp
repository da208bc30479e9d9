#include "dialects/layout/FactorRule.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace kerf {

const Axes &Strategy::axesOf(char factor) const {
  static const Axes kNone;
  auto found = splits.find(factor);
  return found == splits.end() ? kNone : found->second;
}

//===----------------------------------------------------------------------===//
// IndexSpec
//===----------------------------------------------------------------------===//

static std::vector<std::string> splitAtCommas(std::string_view text) {
  std::vector<std::string> pieces(1);
  for (char c : text) {
    if (c == ',')
      pieces.emplace_back();
    else if (c != ' ')
      pieces.back() += c;
  }
  return pieces;
}

IndexSpec IndexSpec::parse(std::string_view text) {
  size_t arrow = text.find("->");
  if (arrow == std::string_view::npos)
    return {splitAtCommas(text), {}};
  return {splitAtCommas(text.substr(0, arrow)),
          splitAtCommas(text.substr(arrow + 2))};
}

std::string IndexSpec::str() const {
  auto list = [](const std::vector<std::string> &tensors) {
    std::string text;
    for (size_t i = 0; i < tensors.size(); ++i)
      text += (i ? "," : "") + tensors[i];
    return text;
  };
  return list(operands) + "->" + list(results);
}

std::optional<std::string>
IndexSpec::check(const std::vector<Shape> &operandShapes,
                 const std::vector<Shape> &resultShapes) const {
  using std::to_string;
  std::string quoted = "\"" + str() + "\"";
  if (operands.size() != operandShapes.size() ||
      results.size() != resultShapes.size())
    return "has " + to_string(operandShapes.size()) + " operands and " +
           to_string(resultShapes.size()) + " results, which " + quoted +
           " does not describe";

  std::map<char, std::pair<int64_t, std::string>> sizes;
  for (size_t i = 0; i < operands.size() + results.size(); ++i) {
    bool isOperand = i < operands.size();
    size_t at = isOperand ? i : i - operands.size();
    const std::string &indices = isOperand ? operands[at] : results[at];
    const Shape &shape = isOperand ? operandShapes[at] : resultShapes[at];
    std::string tensor = (isOperand ? "operand " : "result ") + to_string(at);
    if (indices.size() != shape.size())
      return tensor + " has rank " + to_string(shape.size()) + ", but " +
             quoted + " gives it rank " + to_string(indices.size());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      char name = indices[dim];
      if (name == kNoFactor)
        continue;
      std::string index = "index '" + std::string(1, name) + "' of " + quoted;
      if (!std::isalpha(static_cast<unsigned char>(name)))
        return index + " is not a letter";
      if (indices.find(name) != dim)
        return index + " stands twice in " + tensor;
      const auto &[size, owner] =
          sizes.try_emplace(name, shape[dim], tensor).first->second;
      if (size != shape[dim])
        return index + " has size " + to_string(size) + " in " + owner +
               " but " + to_string(shape[dim]) + " in " + tensor;
    }
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// FactorRule
//===----------------------------------------------------------------------===//

static bool hasFactor(const TensorFactors &tensor, char name) {
  return std::ranges::any_of(tensor, [&](const std::string &dim) {
    return dim.find(name) != std::string::npos;
  });
}

FactorRule FactorRule::fromIndices(const IndexSpec &spec,
                                   const std::vector<Shape> &operandShapes,
                                   const std::vector<Shape> &resultShapes) {
  FactorRule rule;
  auto read = [&](const std::string &indices, const Shape &shape) {
    TensorFactors tensor(shape.size());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (indices[dim] == kNoFactor)
        continue;
      tensor[dim] = indices[dim];
      if (!rule.find(indices[dim]))
        rule.factors.push_back(
            {indices[dim], shape[dim], FactorKind::Parallel});
    }
    return tensor;
  };
  for (size_t i = 0; i < operandShapes.size(); ++i)
    rule.operands.push_back(read(spec.operands[i], operandShapes[i]));
  for (size_t i = 0; i < resultShapes.size(); ++i)
    rule.results.push_back(read(spec.results[i], resultShapes[i]));
  for (Factor &factor : rule.factors)
    for (const TensorFactors &result : rule.results)
      if (!hasFactor(result, factor.name))
        factor.kind = FactorKind::Reduction;
  return rule;
}

FactorRule FactorRule::fromReshape(const Shape &from, const Shape &to) {
  FactorRule rule;
  rule.operands = {TensorFactors(from.size())};
  rule.results = {TensorFactors(to.size())};
  rule.linear = {{0}};
  // What is left of each dimension after the factors taken so far.
  Shape left = from, right = to;
  size_t i = 0, j = 0;
  auto take = [&](int64_t size, FactorKind kind) {
    char name = static_cast<char>('a' + rule.factors.size());
    rule.factors.push_back({name, size, kind});
    return name;
  };
  while (i < left.size() && j < right.size()) {
    int64_t common = std::gcd(left[i], right[j]);
    if (common > 1 || left[i] == right[j]) {
      char name = take(common, FactorKind::Parallel);
      rule.operands[0][i] += name;
      rule.results[0][j] += name;
      i += (left[i] /= common) == 1;
      j += (right[j] /= common) == 1;
    } else if (left[i] == 1) {
      ++i;
    } else if (right[j] == 1) {
      ++j;
    } else {
      // [3, 2] against [2, 3]: nothing is shared until the sizes meet again.
      int64_t leftSize = 1, rightSize = 1;
      do {
        if (leftSize <= rightSize) {
          rule.operands[0][i] += take(left[i], FactorKind::Whole);
          leftSize *= left[i++];
        } else {
          rule.results[0][j] += take(right[j], FactorKind::Whole);
          rightSize *= right[j++];
        }
      } while (leftSize != rightSize);
    }
  }
  return rule;
}

const Factor *FactorRule::find(char name) const {
  auto found = std::ranges::find(factors, name, &Factor::name);
  return found == factors.end() ? nullptr : &*found;
}

void FactorRule::setKind(std::string_view names, FactorKind kind) {
  for (Factor &factor : factors)
    if (names.find(factor.name) != std::string_view::npos)
      factor.kind = kind;
}

static Axes axesOf(const TensorFactors &tensor, const Strategy &strategy) {
  Axes all;
  for (const std::string &dim : tensor)
    for (char name : dim)
      std::ranges::copy(strategy.axesOf(name), std::back_inserter(all));
  return all;
}

/// The part of the grid over which a tensor spreads its stepped factors.
static std::optional<AxisPart> homeOf(const TensorFactors &tensor,
                                      const Strategy &strategy) {
  if (strategy.grid.empty())
    return std::nullopt;
  Axes used = axesOf(tensor, strategy);
  if (usesAxis(used, kStepAxis))
    for (const AxisPart &part : strategy.grid)
      if (!overlaps(used, part))
        return part;
  return std::nullopt;
}

/// Whether each tensor has all of the steps and a place for them, or none, and
/// the tensors' chunks meet: in steps, or else by lying in the same place.
static bool canStep(const FactorRule &rule, const Strategy &strategy) {
  if (strategy.grid.size() != 2)
    return false;
  // Padding would depend on whether a tensor's place is joined to such a part.
  for (const Factor &factor : rule.factors)
    if (const Axes &axes = strategy.axesOf(factor.name);
        factor.size % sizeOf(axes) != 0 && usesAxis(axes, kStepAxis) &&
        (usesAxis(axes, strategy.grid[0].axis) ||
         usesAxis(axes, strategy.grid[1].axis)))
      return false;
  Axes homes;
  for (const auto *tensors : {&rule.operands, &rule.results})
    for (const TensorFactors &tensor : *tensors) {
      Axes used = axesOf(tensor, strategy);
      if (!usesAxis(used, kStepAxis))
        continue;
      std::optional<AxisPart> home = homeOf(tensor, strategy);
      if (!home ||
          home->size != sizeOf(used) / sizeOf(withoutAxis(used, kStepAxis)))
        return false;
      homes.push_back(*home);
    }
  return std::ranges::adjacent_find(homes, std::not_equal_to()) ==
             homes.end() ||
         !rule.steppedAxes(strategy).empty();
}

bool FactorRule::allows(const Strategy &strategy) const {
  Axes used = strategy.partial;
  for (const Factor &factor : factors) {
    const Axes &axes = strategy.axesOf(factor.name);
    if (factor.kind == FactorKind::Whole && !axes.empty())
      return false;
    used.insert(used.end(), axes.begin(), axes.end());
  }
  if (!areDisjoint(used))
    return false;
  if (usesAxis(used, kStepAxis) && !canStep(*this, strategy))
    return false;
  if (!strategy.partial.empty() &&
      (strategy.linearGroup < 0 || strategy.linearGroup >= std::ssize(linear)))
    return false;

  // A device's piece of a compound dimension must be one of its equal chunks.
  for (const auto *tensors : {&operands, &results})
    for (const TensorFactors &tensor : *tensors)
      for (const std::string &dim : tensor) {
        if (dim.size() < 2)
          continue;
        bool majorsAreSingle = true;
        for (char name : dim) {
          int64_t size = find(name)->size,
                  parts = sizeOf(strategy.axesOf(name));
          if (parts > 1 && (!majorsAreSingle || size % parts ||
                            usesAxis(strategy.axesOf(name), kContextAxis)))
            return false;
          majorsAreSingle &= size == parts;
        }
      }
  return true;
}

static Sharding splitBy(const TensorFactors &tensor, const Strategy &strategy) {
  Sharding sharding = Sharding::replicated(tensor.size());
  for (size_t dim = 0; dim < tensor.size(); ++dim)
    for (char name : tensor[dim])
      if (const Axes &axes = strategy.axesOf(name); !axes.empty())
        sharding.dims[dim] = join(sharding.dims[dim], axes);
  if (std::optional<AxisPart> home = homeOf(tensor, strategy))
    for (Axes &axes : sharding.dims) {
      for (AxisPart &part : axes)
        if (part.axis == kStepAxis)
          part = {home->axis, home->major * part.major, part.size};
      axes = join(axes);
    }
  return sharding;
}

Sharding FactorRule::operandSharding(const Strategy &strategy,
                                     size_t operand) const {
  Sharding sharding = splitBy(operands[operand], strategy);
  if (!strategy.partial.empty() &&
      std::ranges::count(linear[strategy.linearGroup], operand))
    sharding.partial = unite(strategy.partial);
  return sharding;
}

Sharding FactorRule::resultSharding(const Strategy &strategy,
                                    size_t result) const {
  Sharding sharding = splitBy(results[result], strategy);
  sharding.partial = strategy.partial;
  for (const Factor &factor : factors)
    if (factor.kind == FactorKind::Reduction &&
        !hasFactor(results[result], factor.name))
      sharding.partial.append(strategy.axesOf(factor.name));
  if (sharding.partial.empty())
    return sharding;
  sharding.partial = unite(sharding.partial);
  // The steps add up their own sum, but an op that takes none leaves it where
  // its operands' chunks lie.
  bool isStepped = usesAxis(sharding.partial, kStepAxis);
  if (isStepped)
    sharding.partial = withoutAxis(sharding.partial, kStepAxis);
  if (isStepped && steppedAxes(strategy).empty())
    for (const TensorFactors &operand : operands)
      if (std::optional<AxisPart> home = homeOf(operand, strategy)) {
        sharding.partial = unite(sharding.partial, {*home});
        break;
      }
  // Each step's sum is completed on the device that keeps that chunk.
  if (std::optional<AxisPart> home = homeOf(results[result], strategy))
    sharding.partial = without(sharding.partial, {*home});
  if (!sharding.partial.empty())
    sharding.combiner = combiner;
  return sharding;
}

std::vector<Axes> FactorRule::steppedAxes(const Strategy &strategy) const {
  if (strategy.grid.empty())
    return {};
  Axes used;
  for (const Factor &factor : factors)
    std::ranges::copy(strategy.axesOf(factor.name), std::back_inserter(used));
  if (!usesAxis(used, kStepAxis) || !overlaps(used, strategy.grid[0]) ||
      !overlaps(used, strategy.grid[1]))
    return {};
  std::vector<Axes> moves;
  for (const auto *tensors : {&operands, &results})
    for (const TensorFactors &tensor : *tensors) {
      std::optional<AxisPart> home = homeOf(tensor, strategy);
      moves.push_back(home ? Axes{*home} : Axes());
    }
  return moves;
}

int64_t FactorRule::localSize(const Strategy &strategy, char name) const {
  return ceilDiv(find(name)->size, sizeOf(strategy.axesOf(name)));
}

} // namespace kerf
