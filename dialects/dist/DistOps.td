include "dialects/dist/JoinOps.td"
include "dialects/dist/ShardingOps.td"
include "dialects/dist/StageOps.td"
