// Channels between goroutines that each have a thread to themselves.

package main

import "runtime"

func onThreads(count int, body func(int)) {
	inParallel(count, func(i int) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		body(i)
	})
}

func toOne(size, senders int) {
	queue, each := make(chan int, 128), size/senders
	onThreads(senders+1, func(thread int) {
		if thread < senders {
			produce(queue, each)
			return
		}
		sum := 0
		for range each * senders {
			sum += <-queue
		}
		checkEqual(sum, senders*sumBelow(each))
	})
}

func roundTrip(size int) {
	ping, pong := make(chan int, 1), make(chan int, 1)
	onThreads(2, func(thread int) {
		if thread == 0 {
			for range size {
				pong <- <-ping + 1
			}
			return
		}
		ball := 0
		for range size {
			ping <- ball
			ball = <-pong
		}
		checkEqual(ball, size)
	})
}
