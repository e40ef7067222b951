// How long a goroutine waits when others are in its way. The size is the number
// of samples, and the figures are in microseconds.

package main

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func sample(count int, measure func() float64) figures {
	samples := make([]float64, count)
	for i := range samples {
		samples[i] = measure()
	}
	slices.Sort(samples)
	checkEqual(samples[0] >= 0, true)
	return figures{"median": samples[count/2], "worst": samples[count-1]}
}

// sampleAmong takes the samples while rivals repeat step without a pause.
func sampleAmong(rivals int, step func(), count int, measure func() float64) figures {
	var stop atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop.Store(true)
	for range rivals {
		wg.Go(func() {
			for !stop.Load() {
				step()
			}
		})
	}
	return sample(count, measure)
}

func oversleep(duration time.Duration) float64 {
	start := time.Now()
	time.Sleep(duration)
	return microsSince(start.Add(duration))
}

func amongSpinners(size int) figures {
	return sampleAmong(4, func() {}, size, func() float64 { return oversleep(time.Millisecond) })
}

func shortSleep(size int) figures {
	return sample(size, func() float64 { return oversleep(100 * time.Microsecond) })
}

func nanosleep(size int) figures {
	return sample(size, func() float64 {
		start := time.Now()
		kernelSleep(100)
		return microsSince(start) - 100
	})
}

// handOff blocks in a plain read that a runnable goroutine will satisfy. On one
// P, that goroutine runs only when the P has been handed off.
func handOff(size int, betweenCalls time.Duration) figures {
	var ends [2]int
	must(syscall.Pipe(ends[:]))
	defer syscall.Close(ends[0])
	defer syscall.Close(ends[1])
	return sample(size, func() float64 {
		for end := time.Now().Add(betweenCalls); time.Now().Before(end); {
			runtime.Gosched()
		}
		start, delay := time.Now(), -1.0
		var writer sync.WaitGroup
		writer.Go(func() {
			delay = microsSince(start)
			_, err := syscall.Write(ends[1], []byte{'x'})
			must(err)
		})
		_, err := syscall.Read(ends[0], make([]byte, 1))
		must(err)
		writer.Wait()
		return delay
	})
}

// starved times mu.Lock while rivals keep taking their side of it.
func starved(size int, mu sync.Locker, rivals int, theirSide sync.Locker) figures {
	want := compute(seed, 10)
	hold := func() {
		theirSide.Lock()
		checkEqual(compute(seed, 10), want)
		theirSide.Unlock()
	}
	return sampleAmong(rivals, hold, size, func() float64 {
		time.Sleep(time.Millisecond)
		start := time.Now()
		mu.Lock()
		defer mu.Unlock()
		return microsSince(start)
	})
}

func starvedWaiter(size int) figures {
	var mu sync.Mutex
	return starved(size, &mu, 1, &mu)
}

func starvedWriter(size int) figures {
	var mu sync.RWMutex
	return starved(size, &mu, 4, mu.RLocker())
}
