// The features that coordinate goroutines: x/sync and x/time, contexts, tickers,
// reflect.Select, sockets, and channels of values that are not numbers.

package main

import (
	"context"
	"io"
	"net"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

// runGroups takes -1 for no limit.
func runGroups(size, tasks, limit int) {
	var ran atomic.Int64
	for range size / tasks {
		group, ctx := errgroup.WithContext(context.Background())
		group.SetLimit(limit)
		for range tasks {
			group.Go(func() error {
				ran.Add(1)
				return ctx.Err()
			})
		}
		must(group.Wait())
	}
	checkEqual(int(ran.Load()), size/tasks*tasks)
}

func acquireFree(size int) {
	units, ctx := semaphore.NewWeighted(100), context.Background()
	split(func(count int) {
		for range count {
			must(units.Acquire(ctx, 3))
			units.Release(3)
		}
	})(size)
}

func acquireScarce(size int) {
	units := semaphore.NewWeighted(7)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	inParallel(12, func(int) {
		for range size / 12 {
			must(units.Acquire(ctx, 3))
			runtime.Gosched()
			units.Release(3)
		}
	})
}

// If shared, the function yields, so that the other callers join it.
func fly(size int, shared bool) {
	var group singleflight.Group
	inParallel(12, func(id int) {
		if shared {
			id = 0
		}
		key := "profile-" + strconv.Itoa(id)
		for range size / 12 {
			got, _, _ := group.Do(key, func() (any, error) {
				if shared {
					runtime.Gosched()
				}
				return id, nil
			})
			checkEqual(got.(int), id)
		}
	})
}

func takeTokens(size int, waits bool) {
	limiter, ctx := rate.NewLimiter(1000, size), context.Background()
	split(func(count int) {
		for range count {
			if waits {
				must(limiter.Wait(ctx))
			} else {
				check(limiter.Allow())
			}
		}
	})(size)
}

type (
	userKey  struct{}
	otherKey struct{}
)

func lookUpValue(size int) {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), userKey{}, 7))
	defer cancel()
	for i := range 5 {
		ctx = context.WithValue(ctx, otherKey{}, i)
	}
	split(func(count int) {
		sum := 0
		for range count {
			sum += ctx.Value(userKey{}).(int)
		}
		checkEqual(sum, 7*count)
	})(size)
}

func addValue(size int) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	split(func(count int) {
		sum := 0
		for i := range count {
			sum += context.WithValue(ctx, userKey{}, i).Value(userKey{}).(int)
		}
		checkEqual(sum, sumBelow(count))
	})(size)
}

// Each context but the root is a child of an earlier one, three to a parent.
func cancelTrees(nodes int) func(count int) {
	return func(count int) {
		tree, cancels := make([]context.Context, nodes), make([]context.CancelFunc, nodes)
		for range count / nodes {
			tree[0], cancels[0] = context.WithCancel(context.Background())
			for node := 1; node < nodes; node++ {
				tree[node], cancels[node] = context.WithCancel(tree[(node-1)/3])
			}
			cancels[0]()
			check(tree[nodes-1].Err() != nil)
		}
	}
}

func registerAndStop(size int) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	split(func(count int) {
		for range count {
			check(context.AfterFunc(ctx, func() {})())
		}
	})(size)
}

func makeTickers(count int) {
	for range count {
		ticker := time.NewTicker(time.Minute)
		select {
		case <-ticker.C:
			check(false)
		default:
		}
		ticker.Stop()
	}
}

// receiveTicks has so many tickers that some are always due.
func receiveTicks(size int) {
	inParallel(1500, func(int) {
		ticker := time.NewTicker(70 * time.Microsecond)
		defer ticker.Stop()
		for range size / 1500 {
			check(!(<-ticker.C).IsZero())
		}
	})
}

func selectAmong(size, count int) {
	var cases []reflect.SelectCase
	for i := range count {
		input := make(chan int, 10)
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(input)})
		go func() {
			for range size / count {
				input <- i
			}
		}()
	}
	for range size / count * count {
		chosen, value, _ := reflect.Select(cases)
		checkEqual(int(value.Int()), chosen)
	}
}

func echoDatagrams(size int) {
	server := value(net.ListenPacket("udp", "127.0.0.1:0"))
	defer server.Close()
	client := value(net.Dial("udp", server.LocalAddr().String()))
	defer client.Close()
	inParallel(2, func(side int) {
		message := make([]byte, 350)
		for range size {
			if side == 0 {
				n, peer, _ := server.ReadFrom(message)
				checkEqual(value(server.WriteTo(message[:n], peer)), len(message))
			} else {
				value(client.Write(message))
				checkEqual(value(client.Read(message)), len(message))
			}
		}
	})
}

// The client resets each connection, so that none keeps a port in TIME_WAIT.
func accept(size int) {
	listener := value(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	address := listener.Addr().String()
	inParallel(2, func(side int) {
		for range size {
			if side == 0 {
				must(value(listener.Accept()).Close())
			} else {
				conn := value(net.Dial("tcp", address))
				_, err := conn.Read(make([]byte, 1))
				check(err == io.EOF)
				must(conn.(*net.TCPConn).SetLinger(0))
				must(conn.Close())
			}
		}
	})
}

func proxy(size int) {
	const bytes = 100_000
	listener := value(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	source, in := connect(listener)
	out, sink := connect(listener)
	inParallel(3, func(role int) {
		block := make([]byte, bytes)
		switch role {
		case 0:
			defer source.Close()
			for range size {
				value(source.Write(block))
			}
		case 1:
			defer in.Close()
			defer out.Close()
			checkEqual(int(value(io.Copy(out, in))), size*bytes)
		default:
			defer sink.Close()
			for range size {
				value(io.ReadFull(sink, block))
			}
		}
	})
}

func sendStrings(size, bytes int) {
	text, values := strings.Repeat("x", bytes), make(chan string, 100)
	go func() {
		for range size {
			values <- text
		}
		close(values)
	}()
	sum := 0
	for got := range values {
		sum += len(got)
	}
	checkEqual(sum, size*bytes)
}

func sendPointers(size int) {
	values := make(chan *[6]int, 100)
	go func() {
		for i := range size {
			values <- &[6]int{i}
		}
		close(values)
	}()
	sum := 0
	for job := range values {
		sum += job[0]
	}
	checkEqual(sum, sumBelow(size))
}

func sendStructs(size, slots int) {
	values := make(chan [128]int, slots)
	go func() {
		for i := range size {
			values <- [128]int{i}
		}
		close(values)
	}()
	sum := 0
	for page := range values {
		sum += page[0] + page[127]
	}
	checkEqual(sum, sumBelow(size))
}

var features = map[string]func(size int){
	"errgroup":            func(size int) { runGroups(size, 6, -1) },
	"errgroup-limit":      func(size int) { runGroups(size, 300, 5) },
	"semaphore-free":      acquireFree,
	"semaphore-scarce":    acquireScarce,
	"singleflight-alone":  func(size int) { fly(size, false) },
	"singleflight-shared": func(size int) { fly(size, true) },
	"rate-allow":          func(size int) { takeTokens(size, false) },
	"rate-wait":           func(size int) { takeTokens(size, true) },

	"context-value":      lookUpValue,
	"context-with-value": addValue,
	"context-tree-small": split(cancelTrees(13)),
	"context-tree-large": split(cancelTrees(3000)),
	"context-after-func": registerAndStop,
	"ticker-new":         split(makeTickers),
	"ticker-ticks":       receiveTicks,
	"selector-small":     func(size int) { selectAmong(size, 5) },
	"selector-large":     func(size int) { selectAmong(size, 90) },

	"net-udp":    echoDatagrams,
	"net-accept": accept,
	"net-proxy":  proxy,

	"chan-string-short":  func(size int) { sendStrings(size, 11) },
	"chan-string-long":   func(size int) { sendStrings(size, 180) },
	"chan-pointer":       sendPointers,
	"chan-struct":        func(size int) { sendStructs(size, 100) },
	"chan-struct-direct": func(size int) { sendStructs(size, 0) },
}
