// A module of its own, without dependencies, so that the benchmarks can use it.
module gort/examples/ports/mux

go 1.26
