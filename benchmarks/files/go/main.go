// Times one row of work on files or child processes. ../files.cc is the same
// program on gort, and describes the arguments.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const blockSize = 4096

var (
	directory string
	blocks    int64
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// measure shares count calls of operation among goroutines, and returns the
// nanoseconds for each. Each goroutine has a buffer of its own.
func measure(goroutines, count int64, operation func(i int64, buffer []byte)) float64 {
	start := time.Now()
	var wg sync.WaitGroup
	for first := range goroutines {
		wg.Go(func() {
			buffer := make([]byte, blockSize)
			for i := first; i < count; i += goroutines {
				operation(i, buffer)
			}
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(count)
}

func readBlocks(file *os.File, goroutines, passes int64) float64 {
	return measure(goroutines, passes*blocks, func(i int64, block []byte) {
		must(file.ReadAt(block, i*2654435761%blocks*blockSize))
	})
}

func uncached(goroutines int64) float64 {
	const dontNeed, random = 4, 1
	file := must(os.Open(directory + "/data"))
	for _, advice := range []uintptr{dontNeed, random} {
		if _, _, errno := syscall.Syscall6(syscall.SYS_FADVISE64, file.Fd(), 0, 0, advice, 0, 0); errno != 0 {
			log.Fatal(errno)
		}
	}
	return readBlocks(file, goroutines, 1)
}

func cached(goroutines int64) float64 {
	file := must(os.Open(directory + "/data"))
	must(io.Copy(io.Discard, file))
	return readBlocks(file, goroutines, 8)
}

func appendRecords(goroutines, count int64, syncs bool) float64 {
	file := must(os.Create(directory + "/log"))
	return measure(goroutines, count, func(_ int64, buffer []byte) {
		must(file.Write(buffer[:64]))
		if syncs {
			check(file.Sync())
		}
	})
}

func wholeFiles() float64 {
	path := directory + "/small"
	check(os.WriteFile(path, make([]byte, 1000), 0o600))
	return measure(1, 2*blocks, func(int64, []byte) { must(os.ReadFile(path)) })
}

func piped() float64 {
	reader, writer, err := os.Pipe()
	check(err)
	return measure(2, 16*blocks, func(i int64, buffer []byte) {
		if i%2 == 0 {
			must(writer.Write(buffer[:64]))
		} else {
			must(reader.Read(buffer[:64]))
		}
	})
}

func children(goroutines int64) float64 {
	return measure(goroutines, blocks/32, func(int64, []byte) { check(exec.Command("true").Run()) })
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: files ROW DIRECTORY BLOCKS")
	}
	directory, blocks = os.Args[2], must(strconv.ParseInt(os.Args[3], 10, 64))
	nanoseconds := map[string]func() float64{
		"uncached_256": func() float64 { return uncached(256) },
		"uncached_1":   func() float64 { return uncached(1) },
		"cached_256":   func() float64 { return cached(256) },
		"cached_1":     func() float64 { return cached(1) },
		"write":        func() float64 { return appendRecords(1, 16*blocks, false) },
		"sync_64":      func() float64 { return appendRecords(64, blocks/8, true) },
		"sync_1":       func() float64 { return appendRecords(1, blocks/32, true) },
		"read_file":    wholeFiles,
		"pipe":         piped,
		"exec_64":      func() float64 { return children(64) },
		"exec_1":       func() float64 { return children(1) },
	}[os.Args[1]]()
	fmt.Printf("%.0f %d\n", nanoseconds, len(must(os.ReadDir("/proc/self/task"))))
}
