package main

import (
	"fmt"
	"strconv"
	"time"

	"golang.org/x/time/rate"
)

type rateObjects struct {
	limiter      *rate.Limiter
	reservations [3]*rate.Reservation
}

func (s *step) instant() time.Time { return s.origin.Add(time.Duration(s.int()) * time.Second / 4) }

func (s *step) limit() rate.Limit {
	return min(rate.Limit(must(strconv.ParseFloat(s.word(), 64))), rate.Inf)
}

func init() {
	define(map[string]operation{
		"limiter_new":       func(s *step) string { s.limiter = rate.NewLimiter(s.limit(), s.int()); return done },
		"limiter_allow":     func(s *step) string { return strconv.FormatBool(s.limiter.AllowN(s.instant(), s.int())) },
		"limiter_tokens":    func(s *step) string { return fmt.Sprint(s.limiter.TokensAt(s.instant())) },
		"limiter_set_limit": func(s *step) string { s.limiter.SetLimitAt(s.instant(), s.limit()); return done },
		"limiter_set_burst": func(s *step) string { s.limiter.SetBurstAt(s.instant(), s.int()); return done },
		"limiter_reserve": func(s *step) string {
			now, slot := s.instant(), s.int()
			r := s.limiter.ReserveN(now, s.int())
			s.reservations[slot] = r
			return fmt.Sprint(r.OK(), " ", r.DelayFrom(now).Nanoseconds())
		},
		// Only once: Go would refund the tokens again.
		"limiter_cancel": func(s *step) string {
			now, slot := s.instant(), s.int()
			if r := s.reservations[slot]; r != nil {
				r.CancelAt(now)
			}
			s.reservations[slot] = nil
			return done
		},
	})
}
