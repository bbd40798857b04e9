variable "backend" { default = "live" }

experiment { backend = var.backend }

fabric "leaf_spine" {
  leaves         = 2
  spines         = 2
  hosts_per_leaf = 2
  delay          = var.backend == "live" ? "1us" : "0us"
  ecn { enabled = var.backend == "live" }
  pfc { enabled = var.backend == "live" }
}
