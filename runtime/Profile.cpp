#include "runtime/Profile.h"

#include <functional>
#include <iomanip>
#include <sstream>

namespace kerf::runtime {

void Profile::restart() {
  entries.clear();
  spans.clear();
}

std::string Profile::table(int64_t steps) const {
  std::map<std::string, Entry> sums;
  Entry total;
  for (const auto &[kind, named] : entries)
    for (const auto &[name, entry] : named)
      for (Entry *sum : {&sums[kind], &total}) {
        sum->calls += entry.calls;
        sum->seconds += entry.seconds;
        sum->flops += entry.flops;
        sum->bytes += entry.bytes;
      }

  std::ostringstream text;
  text << std::fixed << "        ms      %   calls   GFLOP/s      GB/s\n";
  auto print = [&](const std::string &name, const Entry &entry) {
    text << std::setprecision(3) << std::setw(10)
         << 1e3 * entry.seconds / static_cast<double>(steps)
         << std::setprecision(1) << std::setw(7)
         << (entry.seconds > 0 ? 100 * entry.seconds / total.seconds : 0)
         << std::setw(8) << entry.calls / steps;
    for (double amount : {entry.flops, entry.bytes})
      if (amount > 0)
        text << std::setw(10) << 1e-9 * amount / entry.seconds;
      else
        text << std::setw(10) << "";
    text << "  " << name << "\n";
  };
  auto longestFirst = [](const std::map<std::string, Entry> &named) {
    std::multimap<double, std::string, std::greater<>> order;
    for (const auto &[name, entry] : named)
      order.emplace(entry.seconds, name);
    return order;
  };

  total.bytes = 0; // GEMMs and attention do not count theirs.
  print("total", total);
  for (const auto &[kindSeconds, kind] : longestFirst(sums)) {
    print(kind, sums[kind]);
    for (const auto &[seconds, name] : longestFirst(entries.at(kind)))
      if (!name.empty())
        print("  " + name, entries.at(kind).at(name));
  }
  return text.str();
}

} // namespace kerf::runtime
