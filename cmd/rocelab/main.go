// Command rocelab runs experiments on RoCEv2 fabrics.
package main

import "github.com/rocelab/rocelab/scenarios/cli"

func main() { cli.Main() }
