# Four real processes all-reduce over TCP in namespaces, through emulated switches and a pause storm.
experiment { backend = "live" }

fabric "leaf_spine" {
  leaves         = 2
  spines         = 2
  hosts_per_leaf = 2
  buffer         = "1MiB"
}

workload "collective" "train" {
  size       = "8MiB"
  iterations = 3
  carrier    = "tcp"
}

fault "pfc_storm" "bad_nic" {
  target   = "h2"
  at       = "1ms"
  duration = "500us"
}

diagnoser "counters" {}

expect "right_sums" { condition = run.workloads.train.verified == "full" }
expect "lossless" { condition = run.fabric.drops == 0 && run.fabric.pauses > 0 }
expect "found" { condition = run.diagnosers.counters.tp == 1 }
