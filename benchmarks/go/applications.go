// Workloads in the shape of programs: they compute between their operations.

package main

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"gort/examples/ports/mux/mux"
)

func sendSeeds(out chan<- int, count int) {
	for range count {
		out <- seed
	}
	close(out)
}

func workerPool(size, nanos, buffer int) {
	want := work(seed, nanos)
	jobs, results := make(chan int, buffer), make(chan int, buffer)
	go sendSeeds(jobs, size)
	for range 8 {
		go func() {
			for seed := range jobs {
				results <- work(seed, nanos)
			}
		}()
	}
	for range size {
		checkEqual(<-results, want)
	}
}

func pairs(size, pairs int) {
	want := work(work(seed, 1000), 1000)
	inParallel(pairs, func(int) {
		questions, answers := make(chan int), make(chan int)
		go func() {
			for question := range questions {
				answers <- work(question, 1000)
			}
		}()
		for range size / pairs {
			questions <- work(seed, 1000)
			checkEqual(<-answers, want)
		}
		close(questions)
	})
}

func stages(size int) {
	in := make(chan int, 128)
	go sendSeeds(in, size)
	want := seed
	for range 4 {
		out := make(chan int, 128)
		go func(in <-chan int) {
			for value := range in {
				out <- work(value, 600)
			}
			close(out)
		}(in)
		in, want = out, work(want, 600)
	}
	count := 0
	for value := range in {
		checkEqual(value, want)
		count++
	}
	checkEqual(count, size)
}

func phases(size, micros int) {
	want := compute(seed, micros)
	var starts [4]chan int
	var results [4]int
	var barrier, workers sync.WaitGroup
	for i := range starts {
		starts[i] = make(chan int, 1)
		workers.Go(func() {
			for seed := range starts[i] {
				results[i] += compute(seed, micros)
				barrier.Done()
			}
		})
	}
	for phase := 1; phase <= size; phase++ {
		barrier.Add(4)
		for _, start := range starts {
			start <- seed
		}
		barrier.Wait()
		for _, result := range results {
			checkEqual(result, phase*want)
		}
	}
	for _, start := range starts {
		close(start)
	}
	workers.Wait()
}

// bursts times only the bursts, not the idleness between them.
func bursts(size int) figures {
	want, micros := compute(seed, 20), 0.0
	for range size {
		time.Sleep(2 * time.Millisecond)
		start := time.Now()
		inParallel(16, func(int) { checkEqual(compute(seed, 20), want) })
		micros += microsSince(start)
	}
	return figures{"ns": 1000 * micros / float64(size)}
}

func sumOfLeaves(leaves int) int {
	if leaves == 1 {
		return compute(seed, 2)
	}
	var left int
	var wg sync.WaitGroup
	wg.Go(func() { left = sumOfLeaves(leaves / 2) })
	right := sumOfLeaves(leaves - leaves/2)
	wg.Wait()
	return left + right
}

func forkJoin(size int) { checkEqual(sumOfLeaves(size), size*compute(seed, 2)) }

func transfers(size int) {
	var accounts [64]struct {
		mu               sync.Mutex
		balance, entries int
	}
	inParallel(16, func(teller int) {
		random := uint64(teller + 1)
		for i := range size / 16 {
			random = scramble(random)
			from := random % 64
			to := (from + 1 + random/64%63) % 64
			request := work(seed+i, 500)
			first, second := &accounts[min(from, to)].mu, &accounts[max(from, to)].mu
			first.Lock()
			second.Lock()
			amount := work(request, 200)
			accounts[from].balance -= amount
			accounts[to].balance += amount
			accounts[from].entries++
			second.Unlock()
			first.Unlock()
		}
	})
	var balance, entries int
	for i := range accounts {
		balance += accounts[i].balance
		entries += accounts[i].entries
	}
	checkEqual(balance, 0)
	checkEqual(entries, size/16*16)
}

func publish(size int) {
	want := work(seed, 300)
	inboxes := make([]chan int, 200)
	var subscribers sync.WaitGroup
	for i := range inboxes {
		inboxes[i] = make(chan int, 16)
		subscribers.Go(func() {
			sum := 0
			for message := range inboxes[i] {
				sum += work(message, 300)
			}
			checkEqual(sum, size*want)
		})
	}
	for range size {
		for _, inbox := range inboxes {
			inbox <- seed
		}
	}
	for _, inbox := range inboxes {
		close(inbox)
	}
	subscribers.Wait()
}

// askEight returns the sum of the answers that came in time.
func askEight() (sum int) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	answers := make(chan int, 8)
	for range 8 {
		go func() { answers <- compute(seed, 2) }()
	}
	for range 8 {
		select {
		case answer := <-answers:
			sum += answer
		case <-ctx.Done():
		}
	}
	return sum
}

func scatterGather(size int) {
	want := 8 * compute(seed, 2)
	inParallel(16, func(int) {
		for range size / 16 {
			checkEqual(askEight(), want)
		}
	})
}

func sleepers(size int) {
	want := compute(seed, 1)
	inParallel(max(size/10, 1), func(sleeper int) {
		for i := range 10 {
			time.Sleep(time.Millisecond + time.Duration((sleeper+i)%10)*100*time.Microsecond)
			checkEqual(compute(seed, 1), want)
		}
	})
}

func blockingCalls(size, micros int) {
	want := compute(seed, 5)
	inParallel(32, func(int) {
		for range size / 32 {
			kernelSleep(micros)
			checkEqual(compute(seed, 5), want)
		}
	})
}

// Of a request or its answer, only the first word matters.
const messageSize = 256

func answerRequests(stream net.Conn) {
	defer stream.Close()
	for m := make([]byte, messageSize); ; {
		if _, err := io.ReadFull(stream, m); err != nil {
			return
		}
		binary.NativeEndian.PutUint64(m, uint64(work(int(binary.NativeEndian.Uint64(m)), 1000)))
		checkEqual(value(stream.Write(m)), len(m))
	}
}

func sendRequests(stream net.Conn, seed, count int) {
	defer stream.Close()
	want, m := work(seed, 1000), make([]byte, messageSize)
	for range count {
		binary.NativeEndian.PutUint64(m, uint64(seed))
		checkEqual(value(stream.Write(m)), len(m))
		checkEqual(value(io.ReadFull(stream, m)), len(m))
		checkEqual(int(binary.NativeEndian.Uint64(m)), want)
	}
}

// multiplex gives each stream its own seed, so an answer on the wrong one is noticed.
func multiplex(size int) {
	start := func(conn net.Conn, server bool) *mux.Session {
		return mux.Start(conn, mux.Config{Server: server, KeepAlive: time.Second, Timeout: time.Minute})
	}
	listener := value(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client := start(value(net.Dial("tcp", listener.Addr().String())), false)
	server := start(value(listener.Accept()), true)
	ctx := context.Background()
	inParallel(2*32, func(i int) {
		if i%2 == 0 {
			sendRequests(value(client.Open(ctx)), seed+i, size/32)
		} else {
			answerRequests(value(server.Accept(ctx)))
		}
	})
	client.Close()
	server.Close()
}
