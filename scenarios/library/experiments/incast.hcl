# Many senders, one receiver: DCQCN keeps the queue short where PFC alone fills the buffer.
experiment { seeds = 3 }

variable "senders" { default = 8 }

sweep { senders = [4, 15] }

fabric "leaf_spine" {
  leaves         = 1
  spines         = 0
  hosts_per_leaf = var.senders + 1
}

transport "dcqcn" {}
transport "none" {}

workload "incast" "burst" { size = "10MB" }

expect "lossless" { condition = run.fabric.drops == 0 }
expect "only_pfc_pauses" { condition = (run.fabric.pauses > 0) == (run.transport == "none") }
