module gort/benchmarks

go 1.26

require gort/examples/ports/mux v0.0.0

replace gort/examples/ports/mux => ../examples/ports/mux/go
