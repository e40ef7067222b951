module gort/benchmarks/go

go 1.26

require (
	golang.org/x/sync v0.1.0
	golang.org/x/time v0.3.0
	gort/examples/ports/mux v0.0.0
)

replace gort/examples/ports/mux => ../../examples/ports/mux/go

// Debian's golang-golang-x-sync-dev and -time-dev, so that nothing is downloaded.
replace (
	golang.org/x/sync => /usr/share/gocode/src/golang.org/x/sync
	golang.org/x/time => /usr/share/gocode/src/golang.org/x/time
)
