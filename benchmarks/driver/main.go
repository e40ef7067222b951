// Command driver is benchmarks/run. It runs from the root of the repository.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("benchmarks/run: ")
	o, err := parseOptions(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
	case err != nil:
		log.Printf("%v\n\n%s", err, usage)
		os.Exit(2)
	case o.list:
		fmt.Print(legend(o, o.rows))
	default:
		if err := run(o); err != nil {
			log.Fatal(err)
		}
	}
}

func run(o options) error {
	if o.update { // Find out now, not after minutes of measuring.
		if _, err := pageWith(blocks(o, results{}, "")); err != nil {
			return err
		}
	}
	if err := build(o); err != nil {
		return err
	}
	all := measure(o)
	for _, t := range tables {
		if len(o.chosen(t)) > 0 {
			fmt.Print("\n", t.format(o, all, t))
		}
	}
	if len(o.measuredHeadlines()) > 0 {
		fmt.Print("\n", summary(o, all))
	}
	for t := range all.failures {
		if t.side != boostSide { // Boost's failures are results, and the table shows them.
			return fmt.Errorf("%s failed on %s", t.side, t.row.name)
		}
	}
	if o.update {
		return updatePage(o, all, os.Args[1:])
	}
	return nil
}
