// The loads of the overload suite.

package main

import (
	"bufio"
	"context"
	"log"
	"net"
	"os"
	"sync"
	"time"
)

// newJob returns a computation whose result is checked.
func newJob(micros int) func() {
	want := compute(seed, micros)
	return func() { checkEqual(compute(seed, micros), want) }
}

// repeating is the load in which count goroutines repeat step, which is a unit of work.
func repeating(count int, step func(goroutine int)) figures {
	return probeUnder(func(w *window) {
		inParallel(count, func(goroutine int) {
			for w.count() {
				step(goroutine)
			}
		})
	})
}

func loadSpinners(size int) figures {
	job := newJob(50)
	return repeating(size, func(int) { job() })
}

func loadPollers(size int) figures {
	job := newJob(5)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return repeating(size, func(int) {
		job()
		must(ctx.Err())
	})
}

func loadPairs(size int) figures {
	job := newJob(5)
	return probeUnder(func(w *window) {
		inParallel(size, func(int) {
			questions, answers := make(chan int), make(chan int)
			go func() {
				for question := range questions {
					answers <- question + 1
				}
			}()
			for i := 0; w.count(); i++ {
				job()
				questions <- i
				checkEqual(<-answers, i+1)
			}
			close(questions)
		})
	})
}

func loadServer(size int) figures {
	job := newJob(50)
	listener := value(net.Listen("tcp", "127.0.0.1:0"))
	var clients []net.Conn
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for range size {
		client, conn := connect(listener)
		defer client.Close()
		clients = append(clients, client)
		handlers.Go(func() {
			for buffer := make([]byte, 1); ; {
				if n, _ := conn.Read(buffer); n == 0 {
					return
				}
				job()
				value(conn.Write(buffer))
			}
		})
	}
	request, replies := []byte("x"), make([][64]byte, size)
	return repeating(size, func(client int) {
		reply := replies[client][:1]
		reply[0] = 0
		value(clients[client].Write(request))
		value(clients[client].Read(reply))
		checkEqual(reply[0], 'x')
	})
}

func loadTimers(size int) figures {
	job := newJob(5)
	return repeating(size, func(int) {
		time.Sleep(time.Millisecond)
		job()
	})
}

func loadSystemCalls(size int) figures {
	job := newJob(20)
	return repeating(size, func(int) {
		kernelSleep(1000)
		job()
	})
}

// loadLogging has four goroutines that log all the time, and others that do now and
// then. A Go library's locks are the runtime's own.
func loadLogging(size int) figures {
	job := newJob(5)
	var mu sync.Mutex
	logger := log.New(bufio.NewWriter(value(os.Create(os.DevNull))), "", 0)
	return repeating(4+size, func(goroutine int) {
		if goroutine >= 4 {
			time.Sleep(20 * time.Millisecond)
		}
		job()
		mu.Lock()
		job()
		mu.Unlock()
		logger.Printf("goroutine %d", goroutine)
	})
}

func loadSpawns(size int) figures {
	job := newJob(5)
	return probeUnder(func(w *window) {
		inParallel(4, func(int) {
			for w.isOpen() {
				inParallel(size, func(int) {
					if w.count() {
						job()
					}
				})
			}
		})
	})
}
