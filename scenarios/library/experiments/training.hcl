# ResNet-50 trains on 16 hosts, with and without its gradients sent during the backward pass.
variable "overlap" { default = true }

sweep { overlap = [true, false] }

fabric "leaf_spine" {
  leaves         = 4
  spines         = 2
  hosts_per_leaf = 4
}

workload "training" "train" {
  model      = "resnet50"
  iterations = 2
  overlap    = var.overlap
  batch      = 128
}

expect "overlap_hides_most_communication" {
  condition = (run.workloads.train.exposed_us < run.workloads.train.compute_us / 4) == var.overlap
}
