kerf_library(KerfLayout FactorRule.cpp Mesh.cpp Reshard.cpp Sharding.cpp)
