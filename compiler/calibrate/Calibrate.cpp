#include "compiler/calibrate/Calibrate.h"

#include "compiler/calibrate/Fit.h"
#include "passes/planner/cost/Network.h"

#include <algorithm>

namespace kerf::calibrate {

using namespace planner;

static Constant rate(double &value) { return {&value, 1e5, 1e18}; }
static Constant latency(double &value) { return {&value, 1e-8, 0.5}; }
static Constant share(double &value) { return {&value, 0.001, 1}; }
static Constant halfRateSize(double &value) { return {&value, 0.25, 65536}; }

static Match match(const char *part, const std::vector<Constant> &constants,
                   const std::vector<Sample> &samples) {
  return {part, std::ssize(samples), fit(constants, samples)};
}

static double kernelSeconds(const Device &device, double arithmeticSeconds,
                            double bytes) {
  return device.launchSeconds +
         std::max(arithmeticSeconds, bytes / device.memoryBytesPerSecond);
}

static Match fitDevice(Device &device, const Timings &timings) {
  std::vector<Sample> samples;
  for (const auto &[shape, seconds] : timings.gemms) {
    double bytes = (shape.m * shape.k + shape.k * shape.n + shape.m * shape.n) *
                   static_cast<double>(shape.elementBytes);
    samples.push_back({[&device, shape, bytes] {
                         return kernelSeconds(
                             device, gemmSeconds(device, shape), bytes);
                       },
                       seconds});
  }
  for (const auto &[bytes, seconds] : timings.copies)
    samples.push_back({[&device, bytes] {
                         return kernelSeconds(device, 0,
                                              2 * static_cast<double>(bytes));
                       },
                       seconds});
  return match("device",
               {rate(device.f32FlopsPerSecond), rate(device.bf16FlopsPerSecond),
                rate(device.memoryBytesPerSecond),
                latency(device.launchSeconds),
                halfRateSize(device.gemmHalfRateSize)},
               samples);
}

static Match fitAttention(Device &device, const Timings &timings) {
  std::vector<Sample> samples;
  samples.reserve(timings.attention.size());
  for (const auto &[shape, seconds] : timings.attention)
    samples.push_back(
        {[&device, shape] {
           return kernelSeconds(
               device,
               attentionSeconds(device, shape,
                                Framework::Kernels::Attention::Tuned),
               0);
         },
         seconds});
  // Other frameworks' kernel cannot be timed here; it keeps its distance.
  double portable =
      device.portableAttentionEfficiency / device.attentionEfficiency;
  Match found = match("attention",
                      {share(device.attentionEfficiency),
                       halfRateSize(device.attentionHalfRateKeys),
                       halfRateSize(device.attentionHalfRateWidth)},
                      samples);
  device.portableAttentionEfficiency =
      std::clamp(portable * device.attentionEfficiency, 0.001, 1.0);
  return found;
}

static std::vector<Sample> collectivesOf(const Cluster &cluster,
                                         const Timings &timings,
                                         bool leavingNodes) {
  std::vector<Sample> samples;
  for (const auto &[shape, seconds] : timings.collectives) {
    int64_t span = shape.ranks * shape.stride;
    if ((timings.ranksPerNode % span != 0) != leavingNodes)
      continue;
    Axes axes = {{kDataAxis, 1, shape.ranks}};
    Network network(cluster, {{{kStageAxis, 1, timings.ranks / span},
                               axes[0],
                               {kTensorAxis, 1, shape.stride}}});
    samples.push_back({[network, axes, shape] {
                         return network.collectiveSeconds(shape.kind, axes,
                                                          shape.bufferBytes);
                       },
                       seconds});
  }
  return samples;
}

/// A protocol's share of the rate is NCCL's doing, and stays.
static void addLatencies(Link &link, std::vector<Constant> &constants) {
  for (double Protocol::*seconds :
       {&Protocol::startSeconds, &Protocol::hopSeconds})
    for (std::optional<Protocol> &protocol : link.protocols)
      if (protocol)
        constants.push_back(latency((*protocol).*seconds));
}

static Match fitNodeLink(NodeLink &link, bool isGpu,
                         const std::vector<Sample> &samples) {
  std::vector<Constant> constants = {rate(link.bytesPerSecond)};
  addLatencies(link, constants);
  auto addRate = [&](std::optional<double> &given) {
    constants.push_back(
        rate(given.emplace(given.value_or(2 * link.bytesPerSecond))));
  };
  addRate(link.copyBytesPerSecond);
  // A GPU sums as the bytes pass; MPI does so afterwards.
  if (!isGpu)
    addRate(link.sumBytesPerSecond);
  if (link.nvls)
    constants.insert(constants.end(), {share(link.nvls->share),
                                       latency(link.nvls->startSeconds)});
  return match("node_link", constants, samples);
}

static Match fitNetwork(Link &network, const Link &nodeLink,
                        const std::vector<Sample> &samples) {
  // Below the node's start time the network's has no effect to be fitted by.
  for (size_t i = 0; i < kProtocolNames.size(); ++i)
    if (std::optional<Protocol> &protocol = network.protocols[i])
      protocol->startSeconds =
          std::max(protocol->startSeconds,
                   nodeLink.protocols[i].value_or(Protocol{}).startSeconds);
  std::vector<Constant> constants = {rate(network.bytesPerSecond)};
  addLatencies(network, constants);
  return match("network", constants, samples);
}

/// The part of the shorter one's time that running them together does not save.
static double slowdownOf(const OverlapSeconds &seconds) {
  auto [shorter, longer] = std::minmax(seconds.gemm, seconds.collective);
  return std::clamp((seconds.both - longer) / shorter, 0.0, 1.0);
}

std::vector<Match> calibrate(Cluster &cluster, const Timings &timings) {
  cluster.devices = timings.ranks;
  cluster.devicesPerNode = timings.ranksPerNode;

  Device &device = cluster.device;
  std::vector<Match> matches = {fitDevice(device, timings),
                                fitAttention(device, timings)};
  // A CPU has no data sheet to keep, and no device is faster than its peak.
  device.peakFlopsPerSecond =
      std::max({device.isGpu() ? device.peakFlopsPerSecond : 0,
                device.f32FlopsPerSecond, device.bf16FlopsPerSecond});
  if (timings.overlap)
    device.overlapSlowdown = slowdownOf(*timings.overlap);

  if (std::vector<Sample> inside = collectivesOf(cluster, timings, false);
      !inside.empty())
    matches.push_back(fitNodeLink(cluster.nodeLink, device.isGpu(), inside));
  if (std::vector<Sample> across = collectivesOf(cluster, timings, true);
      !across.empty())
    matches.push_back(fitNetwork(cluster.network, cluster.nodeLink, across));
  return matches;
}

} // namespace kerf::calibrate
