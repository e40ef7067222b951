package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

type errorObjects struct{ errors [4]error }

// failure returns the error that the next word names.
func (s *step) failure() error {
	switch text := s.word(); text {
	case "nil":
		return nil
	case "EOF":
		return io.EOF
	case "canceled":
		return context.Canceled
	default:
		return errors.New(text)
	}
}

func showError(err error) string {
	return strings.ReplaceAll(showFound(err, err != nil), "\n", "|")
}

// assigningError returns an operation that stores a new error in a slot.
func assigningError(make func(*step) error) operation {
	return func(s *step) string {
		slot := s.int()
		s.errors[slot] = make(s)
		return showError(s.errors[slot])
	}
}

func init() {
	define(map[string]operation{
		"error_new": assigningError((*step).failure),
		"error_wrap": assigningError(func(s *step) error {
			if cause := s.errors[s.int()]; cause != nil {
				return fmt.Errorf("%s: %w", s.word(), cause)
			}
			return nil
		}),
		"error_unwrap": assigningError(func(s *step) error { return errors.Unwrap(s.errors[s.int()]) }),
		"error_join": assigningError(func(s *step) error {
			return errors.Join(s.errors[s.int()], s.errors[s.int()])
		}),
		"error_compare": func(s *step) (text string) {
			err := s.errors[s.int()]
			for _, target := range append(s.errors[:], io.EOF, context.Canceled) {
				text += fmt.Sprintf("%t/%t,", errors.Is(err, target), err == target)
			}
			return text
		},
	})
}
