package main

import (
	"encoding/hex"
	"strings"
)

// The packages that are built on channels and locks. These never select.
var libraryFamilies = []family{
	{12, addErrors},
	{10, addPipe},
	{10, addConnPipe},
	{20, addBufferedReader},
	{12, addScanner},
	{8, addBufferedWriter},
	{10, addSeekers},
	{10, addMultiReaders},
	{10, addErrgroup},
	{10, addSemaphore},
	{10, addSingleflight},
	{10, addLimiter},
	{10, addFiles},
}

// bytes returns an operand of up to most pieces, in hexadecimal after an x.
func (g *generator) bytes(most int) func() string {
	return func() string {
		var text strings.Builder
		for range g.IntN(most + 1) {
			text.WriteString(pick(g, "a", "b", "cdefg", "\n", "\n", "\r", "\r\n", " ", "\t",
				"é", "€", "😀", "\u2003", "\u0085", "\xe2", "\x82", "\xed\xa0", "\xf4\x90", "\xc0", "\xff"))
		}
		return "x" + hex.EncodeToString([]byte(text.String()))
	}
}

// failure returns an operand that names an error, or mostly none.
func (g *generator) failure() func() string {
	return g.oneOf("nil", "nil", "nil", "nil", "nil", "EOF", g.value)
}

func addErrors(g *generator) {
	slot := g.below(4)
	g.move(3, "error_new", slot, g.oneOf("nil", "EOF", "canceled", "same", "same", "a;b"))
	g.move(4, "error_wrap", slot, slot, g.oneOf("same", g.value))
	g.move(2, "error_unwrap", slot, slot)
	g.move(2, "error_join", slot, slot, slot)
	g.move(4, "error_compare", slot)
}

func addPipe(g *generator) {
	g.move(10, "pipe_read", g.oneOf(0, 1, 2, 5, 50))
	g.move(8, "pipe_write", g.bytes(3))
	g.move(1, g.oneOf("pipe_close_reader", "pipe_close_writer"), g.oneOf("nil", g.value))
}

func addConnPipe(g *generator) {
	end := g.below(2)
	g.move(10, "conn_read", end, g.oneOf(0, 1, 2, 5, 50))
	g.move(8, "conn_write", end, g.bytes(3))
	g.move(4, "conn_deadline", end, g.oneOf("read", "write", "both"), g.oneOf("past", "far", "none", "none"))
	g.move(1, "conn_close", end)
}

func addBufferedReader(g *generator) {
	size := g.oneOf(0, 1, 3, 15, 16, 17, 40)
	g.move(12, "feed", g.bytes(12), g.failure())
	g.move(2, "reader_read", size)
	g.move(3, g.oneOf("reader_peek", "reader_discard"), g.oneOf(size, size, size, -1))
	g.move(4, g.oneOf("reader_byte", "reader_rune", "reader_rune"))
	g.move(4, g.oneOf("reader_unread_byte", "reader_unread_rune"))
	g.move(3, g.oneOf("reader_string", "reader_slice", "reader_line", "reader_line"))
	g.move(1, g.oneOf("read_full", "copy_n"), size)
	g.move(1, "reader_write_to")
}

func addScanner(g *generator) {
	g.move(10, "feed", g.bytes(8), g.failure())
	g.move(3, "scan", g.oneOf("lines", "lines", "words", "runes", "bytes"),
		g.oneOf(0, 1, 4), g.oneOf(3, 8, 20, 1000))
}

func addBufferedWriter(g *generator) {
	g.move(8, "writer_write", g.bytes(6))
	g.move(3, "writer_rune", g.oneOf(0x41, 0xe9, 0x20ac, 0x1f600, 0xd800, 0x110000))
	g.move(3, "writer_flush")
	g.move(1, "writer_reset")
	g.move(3, "feed", g.bytes(6), g.failure())
	g.move(2, "writer_read_from")
	g.move(1, "sink_limit", g.oneOf(1, 3, 100), g.oneOf("nil", g.value))
}

// A string reader, a section of it, and an offset writer.
func addSeekers(g *generator) {
	reader, size, whence := g.oneOf("text", "section"), g.oneOf(0, 1, 3, 50), g.oneOf(0, 0, 1, 2, 3)
	offset := g.oneOf(-3, -1, 0, 1, 4, 9, 40)
	g.emit(words("text_new", g.bytes(10), g.oneOf(0, 2, 30), g.oneOf(-1, 0, 5, 5, 100)))
	g.move(4, "seeker_read", reader, size)
	g.move(3, "seeker_read_at", reader, size, offset)
	g.move(5, "seeker_seek", g.oneOf(reader, reader, "offset"), offset, whence)
	g.move(2, "seeker_copy", reader, g.oneOf(1, 4, 50))
	g.move(2, "offset_write", g.bytes(2))
	g.move(2, "offset_write_at", g.bytes(2), offset)
	g.move(1, "sink_limit", g.oneOf(1, 3), g.oneOf("nil", g.value))
}

// Three slots of readers, which are built from each other.
func addMultiReaders(g *generator) {
	slot := g.below(3)
	g.move(4, "multi_text", slot, g.bytes(3))
	g.move(5, "multi_join", slot, slot, slot)
	g.move(6, "multi_read", slot, g.oneOf(1, 2, 50))
	g.move(1, "multi_copy", slot)
}

func addErrgroup(g *generator) {
	g.emit(words("errgroup_limit", pick(g, -1, 1, 2, 3)))
	g.move(5, g.oneOf("errgroup_go", "errgroup_try_go"))
	g.move(6, "errgroup_finish", g.oneOf("nil", "nil", "goexit", g.value))
	g.move(2, "errgroup_wait")
	g.move(2, "errgroup_context")
	g.move(1, "errgroup_limit", g.oneOf(-1, 0, 1, 2))
}

// The semaphore's size is 4. Nobody waits for a weight of 0, whom Go may leave
// asleep when the waiter ahead gives up.
func addSemaphore(g *generator) {
	weight := g.oneOf(1, 1, 2, 3, 4, 5)
	g.move(6, "acquire", g.below(3), weight)
	g.move(2, "try_acquire", g.below(6))
	g.move(6, "release", g.oneOf(1, 1, 2, 3))
	g.move(3, "acquire_cancel", g.below(3))
}

func addSingleflight(g *generator) {
	key := g.oneOf(0, 0, 1)
	g.move(6, g.oneOf("flight_do", "flight_do", "flight_chan"), key)
	g.move(4, "flight_finish", key, g.oneOf("nil", "nil", "goexit", g.value))
	g.move(1, "flight_forget", key)
}

// Steps give the time, in quarters of a second, so that all sums are exact.
func addLimiter(g *generator) {
	limit := g.oneOf("0.5", 1, 1, 4, 4, "inf")
	quarters := 0
	now := func() string {
		quarters += pick(g, -1, 0, 0, 0, 1, 2, 9)
		return words(quarters)
	}
	g.emit(words("limiter_new", limit, g.below(5)))
	g.move(3, "limiter_allow", now, g.below(4))
	g.move(6, "limiter_reserve", now, g.below(3), g.below(4))
	g.move(4, "limiter_cancel", now, g.below(3))
	g.move(3, "limiter_tokens", now)
	g.move(1, "limiter_set_limit", now, limit)
	g.move(1, "limiter_set_burst", now, g.below(5))
}
