// Plain is the benchmark's Go worker and producer. It links only package bullgo,
// so that its memory is that of a small worker program.
package main

import "github.com/bullgo/runtime/test/bench/load"

func main() { load.Main(load.Plain) }
