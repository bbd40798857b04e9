variable "limit" { default = 1000 }

fabric "fat_tree" { k = 2 }
workload "incast" "w" { size = "1MB" }
expect "fast" { condition = run.time_us < var.limit }
