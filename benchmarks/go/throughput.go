// Workloads that need every core, and the containers of sync.

package main

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"time"
)

func pipeline(size int) {
	want := compute(compute(seed, 100), 100)
	halfway := make(chan int)
	go func() {
		for range size {
			halfway <- compute(seed, 100)
		}
	}()
	for range size {
		checkEqual(compute(<-halfway, 100), want)
	}
}

func sharedMap(size int) {
	const keys = 1024
	var m sync.Map
	for key := range keys {
		m.Store(key, key)
	}
	inParallel(8, func(worker int) {
		random := uint64(worker + 1)
		for i := range size / 8 {
			random = scramble(random)
			key := int(random % keys)
			if i%10 == 9 {
				m.Store(key, key)
			} else {
				value, _ := m.Load(key)
				checkEqual(value.(int), key)
			}
		}
	})
}

func sharedPool(size int) {
	type buffer [64]int32
	pool := sync.Pool{New: func() any { return new(buffer) }}
	inParallel(8, func(int) {
		var torn int32
		for i := range int32(size / 8) {
			b := pool.Get().(*buffer)
			torn |= b[0] ^ b[63]
			b[0], b[63] = i, i
			pool.Put(b)
		}
		checkEqual(torn, 0)
	})
}

func crunch(size int) figures {
	const taskMicros = 15_000
	want, alone := 0, math.Inf(1)
	for range 10 {
		start := time.Now()
		want = compute(seed, taskMicros)
		alone = min(alone, microsSince(start))
	}
	threads := make([]float64, size)
	start := time.Now()
	inParallel(size, func(task int) {
		checkEqual(compute(seed, taskMicros), want)
		threads[task] = processStatus("Threads:")
	})
	ideal := alone * float64(size) / float64(min(runtime.GOMAXPROCS(0), runtime.NumCPU(), size))
	return figures{"time": 100 * microsSince(start) / ideal, "threads": slices.Max(threads)}
}
