include "dialects/dist/ShardingOps.td"
include "dialects/dist/StageOps.td"
