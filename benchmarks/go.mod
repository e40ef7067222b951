module gort/benchmarks

go 1.26
