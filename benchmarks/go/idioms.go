// Go's commonest idioms, each on one object that 8 goroutines share.
//
// The loops are written out: Go would not inline a step that was passed in.

package main

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
)

// share gives each of 8 goroutines its part of size steps. All must pass.
func share(size int, steps func(count int) (passed int)) {
	inParallel(8, func(int) { checkEqual(steps(size/8), size/8) })
}

// shareContext does so on a context that is not canceled until the end.
func shareContext(size int, steps func(ctx context.Context, count int) (passed int)) {
	ctx, cancel := context.WithCancel(context.Background())
	share(size, func(count int) int { return steps(ctx, count) })
	cancel()
	checkEqual(steps(ctx, 1), 0)
}

func pollDone(size int) {
	shareContext(size, func(ctx context.Context, count int) (passed int) {
		for range count {
			select {
			case <-ctx.Done():
			default:
				passed++
			}
		}
		return passed
	})
}

func pollErr(size int) {
	shareContext(size, func(ctx context.Context, count int) (passed int) {
		for range count {
			if ctx.Err() == nil {
				passed++
			}
		}
		return passed
	})
}

func derive(size int) {
	shareContext(size, func(ctx context.Context, count int) (passed int) {
		for range count {
			child, cancel := context.WithCancel(ctx)
			if child.Err() == nil {
				passed++
			}
			cancel()
		}
		return passed
	})
}

type config struct{ limit int }

func loadValue(size int) {
	var value atomic.Value
	value.Store(&config{7})
	share(size, func(count int) (passed int) {
		for range count {
			if value.Load().(*config).limit == 7 {
				passed++
			}
		}
		return passed
	})
}

func loadHotKey(size int) {
	var m sync.Map
	for key := range 1024 {
		m.Store(key, key)
	}
	share(size, func(count int) (passed int) {
		for range count {
			if value, _ := m.Load(7); value.(int) == 7 {
				passed++
			}
		}
		return passed
	})
}

func storeStrings(size int) {
	const count = 1024
	var keys, values []string
	var m sync.Map
	for i := range count {
		keys = append(keys, "session-"+strconv.Itoa(i))
		values = append(values, "the state of the session "+strconv.Itoa(i))
		m.Store(keys[i], values[i])
	}
	inParallel(8, func(worker int) {
		random := uint64(worker + 1)
		for range size / 8 {
			random = scramble(random)
			m.Store(keys[random%count], values[random%count])
		}
	})
	for i, key := range keys {
		value, _ := m.Load(key)
		checkEqual(value.(string), values[i])
	}
}
