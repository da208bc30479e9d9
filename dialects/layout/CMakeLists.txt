kerf_library(KerfLayout
  FactorRule.cpp
  Mesh.cpp
  Reshard.cpp
  ReshardSearch.cpp
  Sharding.cpp
  ShardingGraph.cpp)
