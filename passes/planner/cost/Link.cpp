#include "passes/planner/cost/Link.h"

#include "passes/planner/input/JsonObject.h"

#include <nlohmann/json.hpp>

namespace kerf::planner {

static std::optional<Protocol> readProtocol(JsonObject &link,
                                            const std::string &name) {
  if (!link.has(name))
    return std::nullopt;
  JsonObject fields = link.object(name);
  Protocol protocol{fields.number("share", 0.001, 1, 1),
                    fields.latency("start_time"), fields.latency("hop_time")};
  fields.refuseUnreadKeys();
  return protocol;
}

static std::optional<double> readRate(JsonObject &fields,
                                      const std::string &key) {
  if (!fields.has(key))
    return std::nullopt;
  return fields.magnitude(key, Unit::BytesPerSecond);
}

Link readLink(JsonObject fields) {
  Link link;
  double efficiency = fields.number("efficiency", 0.001, 1, 1);
  link.protocols[0] =
      Protocol{1, fields.latency("start_time"), fields.latency("hop_time")};
  for (size_t i = 1; i < kProtocolNames.size(); ++i)
    link.protocols[i] = readProtocol(fields, kProtocolNames[i]);
  // A misspelt key explains a missing one, so it is reported first.
  fields.has("bandwidth");
  fields.refuseUnreadKeys();
  link.bytesPerSecond =
      fields.magnitude("bandwidth", Unit::BytesPerSecond) * efficiency;
  return link;
}

NodeLink readNodeLink(JsonObject fields) {
  NodeLink link;
  link.copyBytesPerSecond = readRate(fields, "copy_bandwidth");
  link.sumBytesPerSecond = readRate(fields, "sum_bandwidth");
  link.nvls = readProtocol(fields, "nvls");
  static_cast<Link &>(link) = readLink(fields);
  return link;
}

static Json toJson(const Protocol &protocol) {
  return {{"share", protocol.share},
          {"start_time", protocol.startSeconds},
          {"hop_time", protocol.hopSeconds}};
}

Json toJson(const Link &link) {
  Json json = {{"bandwidth", link.bytesPerSecond},
               {"start_time", link.simple().startSeconds},
               {"hop_time", link.simple().hopSeconds}};
  for (size_t i = 1; i < kProtocolNames.size(); ++i)
    if (const std::optional<Protocol> &protocol = link.protocols[i])
      json[kProtocolNames[i]] = toJson(*protocol);
  return json;
}

Json toJson(const NodeLink &link) {
  Json json = toJson(static_cast<const Link &>(link));
  if (link.copyBytesPerSecond)
    json["copy_bandwidth"] = *link.copyBytesPerSecond;
  if (link.sumBytesPerSecond)
    json["sum_bandwidth"] = *link.sumBytesPerSecond;
  if (link.nvls)
    json["nvls"] = toJson(*link.nvls);
  return json;
}

} // namespace kerf::planner
