package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

// All scripts share one file that has no name, so that none is left behind. They
// open it through procfs, and each begins with file_reset.
var (
	scratchFile = sync.OnceValue(func() *os.File {
		file := must(os.CreateTemp("", "conformance"))
		must(0, os.Remove(file.Name()))
		return file
	})
	files [3]*os.File
)

func scratchPath() string { return fmt.Sprint("/proc/self/fd/", scratchFile().Fd()) }

func (s *step) path() string {
	return map[string]string{
		"file": scratchPath(), "below": scratchPath() + "/x", "missing": "/proc/self/fd/none",
		"null": "/dev/null", "full": "/dev/full",
	}[s.word()]
}

func (s *step) openFlags() (flags int) {
	for _, letter := range s.word() {
		flags |= map[rune]int{
			'r': os.O_RDONLY, 'w': os.O_WRONLY, 'b': os.O_RDWR, 'a': os.O_APPEND,
			't': os.O_TRUNC, 's': os.O_SYNC, 'x': os.O_CREATE | os.O_EXCL,
		}[letter]
	}
	return flags
}

// showFileError adds which of the package's errors it is.
func showFileError(err error) string {
	text := strings.ReplaceAll(showError(err), scratchPath(), "FILE")
	for _, target := range []error{os.ErrNotExist, os.ErrExist, os.ErrInvalid, os.ErrNoDeadline, io.EOF} {
		text += fmt.Sprint(" ", errors.Is(err, target))
	}
	return text
}

func showFileBytes(data []byte, err error) string {
	return fmt.Sprintf("x%x %s", data, showFileError(err))
}

func showFileCount[N int | int64](n N, err error) string {
	return fmt.Sprint(n, " ", showFileError(err))
}

// onFile returns an operation on the file whose slot is the next word.
func onFile(do func(*step, *os.File) string) operation {
	return func(s *step) string { return do(s, files[s.int()]) }
}

func init() {
	define(map[string]operation{
		"file_reset": func(s *step) string {
			for slot, file := range files {
				file.Close()
				files[slot] = nil
			}
			return showFileError(os.WriteFile(scratchPath(), s.bytes(), 0))
		},
		"file_open": func(s *step) string {
			slot := s.int()
			files[slot].Close()
			var err error
			files[slot], err = os.OpenFile(s.path(), s.openFlags(), 0)
			return showFileError(err)
		},
		"file_contents": func(*step) string { return showFileBytes(os.ReadFile(scratchPath())) },
		"file_read": onFile(func(s *step, f *os.File) string {
			buffer := make([]byte, s.int())
			n, err := f.Read(buffer)
			return showFileBytes(buffer[:n], err)
		}),
		"file_read_at": onFile(func(s *step, f *os.File) string {
			buffer := make([]byte, s.int())
			n, err := f.ReadAt(buffer, int64(s.int()))
			return showFileBytes(buffer[:n], err)
		}),
		"file_write": onFile(func(s *step, f *os.File) string { return showFileCount(f.Write(s.bytes())) }),
		"file_write_at": onFile(func(s *step, f *os.File) string {
			return showFileCount(f.WriteAt(s.bytes(), int64(s.int())))
		}),
		"file_seek": onFile(func(s *step, f *os.File) string {
			return showFileCount(f.Seek(int64(s.int()), s.int()))
		}),
		"file_truncate": onFile(func(s *step, f *os.File) string { return showFileError(f.Truncate(int64(s.int()))) }),
		"file_sync":     onFile(func(_ *step, f *os.File) string { return showFileError(f.Sync()) }),
		"file_deadline": onFile(func(_ *step, f *os.File) string { return showFileError(f.SetDeadline(time.Time{})) }),
		"file_close": onFile(func(_ *step, f *os.File) string {
			err := f.Close()
			return fmt.Sprint(showFileError(err), " ", errors.Is(err, os.ErrClosed))
		}),
	})
}
