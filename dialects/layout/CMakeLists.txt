kerf_library(KerfLayout
  FactorRule.cpp
  Mesh.cpp
  Reshard.cpp
  ReshardSearch.cpp
  Sharding.cpp
  ShardingGraph.cpp
  LINK LLVM)
# For its small vectors.
target_include_directories(KerfLayout SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
