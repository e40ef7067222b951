package main

// Three slots hold one file, opened in different ways, or a device, or nothing.
func addFiles(g *generator) {
	slot := g.oneOf(0, 0, 0, 1, 1, 2)
	size := g.oneOf(0, 1, 3, 50)
	offset := g.oneOf(-1, 0, 0, 2, 7, 40)
	g.emit(words("file_reset", g.bytes(8)))
	g.emit(words("file_open", 0, "file", "b"))
	g.move(3, "file_open", slot, "file", g.oneOf("r", "w", "b", "b", "wa", "ba", "bt", "bs", "bx"))
	g.move(1, "file_open", slot, g.oneOf("below", "missing", "null", "full"), g.oneOf("r", "w", "b"))
	g.move(4, "file_read", slot, size)
	g.move(3, "file_read_at", slot, size, offset)
	g.move(4, "file_write", slot, g.bytes(3))
	g.move(3, "file_write_at", slot, g.bytes(3), offset)
	g.move(3, "file_seek", slot, offset, g.oneOf(0, 1, 2, 9))
	g.move(1, "file_truncate", slot, offset)
	g.move(2, g.oneOf("file_sync", "file_deadline", "file_close"), slot)
	g.move(2, "file_contents")
}
