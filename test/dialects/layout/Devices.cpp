#include "test/dialects/layout/Devices.h"

#include <numeric>

namespace kerf::test {

using Kind = ReshardStep::Kind;

/// The device and the place in its chunk of each element of a padded row.
static std::vector<std::pair<int64_t, int64_t>> deal(const Axes &axes,
                                                     int64_t chunk) {
  bool isFolded = axes.size() == 1 && axes[0].axis == kContextAxis;
  int64_t count = sizeOf(axes), front = isFolded ? (chunk + 1) / 2 : chunk;
  std::vector<std::pair<int64_t, int64_t>> owners;
  owners.reserve(count * chunk);
  for (int64_t device = 0; device < count; ++device)
    for (int64_t i = 0; i < front; ++i)
      owners.emplace_back(device, i);
  for (int64_t device = count - 1; device >= 0; --device)
    for (int64_t i = front; i < chunk; ++i)
      owners.emplace_back(device, i);
  return owners;
}

static std::vector<int64_t> chunkOf(const std::vector<int64_t> &row,
                                    const Axes &axes, int64_t index) {
  std::vector<int64_t> chunk(ceilDiv(std::ssize(row), sizeOf(axes)), -1);
  auto owners = deal(axes, std::ssize(chunk));
  for (size_t i = 0; i < row.size(); ++i)
    if (owners[i].first == index)
      chunk[owners[i].second] = row[i];
  return chunk;
}

Devices::Devices(Mesh grid, Shape sizes, const Sharding &sharding)
    : mesh(std::move(grid)), shape(std::move(sizes)),
      pieces(sizeOf(mesh.axes)) {
  for (int64_t rank = 0; rank < std::ssize(pieces); ++rank) {
    for (size_t dim = 0; dim < shape.size(); ++dim)
      pieces[rank].dims.push_back(positionsOf(rank, dim, sharding.dims[dim]));
    allTerms |= pieces[rank].terms = uint64_t{1}
                                     << mesh.indexOf(rank, sharding.partial);
  }
}

Devices::Positions Devices::positionsOf(int64_t rank, size_t dim,
                                        const Axes &axes) const {
  Positions positions(shape[dim]);
  std::iota(positions.begin(), positions.end(), 0);
  for (const AxisPart &part : axes)
    positions = chunkOf(positions, {part}, mesh.indexOf(rank, {part}));
  return positions;
}

std::vector<int64_t> Devices::groupOf(int64_t rank, const Axes &axes) const {
  std::vector<int64_t> group = {rank};
  for (const AxisPart &part : axes) {
    int64_t stride = mesh.strideOf(part), own = rank / stride % part.size;
    std::vector<int64_t> longer;
    for (int64_t member : group)
      for (int64_t digit = 0; digit < part.size; ++digit)
        longer.push_back(member + (digit - own) * stride);
    group = std::move(longer);
  }
  return group;
}

bool Devices::play(const ReshardStep &step, const Shape &local) {
  bool reduces =
      step.kind == Kind::AllReduce || step.kind == Kind::ReduceScatter;
  std::vector<Piece> after = pieces;
  for (int64_t rank = 0; rank < std::ssize(pieces); ++rank) {
    std::vector<int64_t> group = groupOf(rank, step.axes);
    int64_t index = mesh.indexOf(rank, step.axes);
    Piece &piece = after[rank];
    if (step.kind == Kind::Permute) {
      piece = pieces[group[mesh.indexOf(rank, step.permuted)]];
      continue;
    }
    for (int64_t member : group) {
      const Piece &other = pieces[member];
      for (int dim = 0; dim < std::ssize(shape); ++dim)
        if (dim != step.fromDim && other.dims[dim] != piece.dims[dim])
          return false;
      if (member != rank && (reduces ? (piece.terms & other.terms) != 0
                                     : piece.terms != other.terms))
        return false;
      piece.terms |= other.terms;
    }
    if (step.kind == Kind::MakePartial && index != 0)
      piece.terms = 0;
    if (step.fromDim >= 0) {
      Positions row;
      for (auto [device, i] :
           deal(step.axes, std::ssize(piece.dims[step.fromDim])))
        row.push_back(pieces[group[device]].dims[step.fromDim][i]);
      row.resize(local[step.fromDim], -1);
      piece.dims[step.fromDim] = row;
    }
    if (step.toDim >= 0)
      piece.dims[step.toDim] =
          chunkOf(piece.dims[step.toDim], step.axes, index);
  }

  // One message goes to each other rank of the group, or in a permute to one.
  int64_t message = std::ssize(pieces), ranks = sizeOf(step.axes);
  for (int dim = 0; dim < std::ssize(shape); ++dim)
    message *= std::ssize((dim == step.toDim ? after : pieces)[0].dims[dim]);
  if (step.kind == Kind::AllReduce)
    message = 2 * message / ranks;
  if (step.communicates())
    sentElements += message * (step.kind == Kind::Permute ? 1 : ranks - 1);
  pieces = std::move(after);
  return true;
}

bool Devices::holds(const Sharding &sharding) const {
  for (int64_t rank = std::ssize(pieces) - 1; rank >= 0; --rank) {
    for (size_t dim = 0; dim < shape.size(); ++dim)
      if (pieces[rank].dims[dim] != positionsOf(rank, dim, sharding.dims[dim]))
        return false;
    uint64_t terms = 0;
    for (int64_t member : groupOf(rank, sharding.partial)) {
      if (terms & pieces[member].terms)
        return false;
      terms |= pieces[member].terms;
    }
    if (terms != allTerms)
      return false;
  }
  return true;
}

} // namespace kerf::test
