package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A script is a list of steps, each an operation and its operands:
//
//	make 0 1
//	send 0 v1
//	select send 0 v2 recv 1
//	close 0
//
// An interpreter reads the steps up to an empty line. It starts a goroutine for
// each in turn, and lets everything block or end before the next. It answers
// with a transcript, and an empty line:
//
//	0: [0 ok]
//	1: [1 ok]
//	2:
//	3: [2 panic: send on closed channel] [3 ok]
//	0 blocked:
//
// That is what each step brought to an end, sorted, then the number of
// goroutines that are left and the steps among them.
//
// A transcript must depend on nothing but the choices of select: not on the
// scheduler, nor on how long anything takes. So:
//   - A goroutine that is woken together with others does nothing that another
//     could observe. In particular none overtakes a Mutex's waiter, so a wait of
//     over a millisecond never leads to starvation mode.
//   - A timer either falls due in the step that set it, which waits for that, or
//     is over a month away.
//   - A select has at most one context, as siblings are canceled in any order.
//   - Only the last step may end the process.
type script struct {
	seed  uint64
	steps []string
	// Interpreters can tell that a timer has fired only when there is one P.
	timed bool
}

const (
	minSteps = 10
	maxSteps = 40
	// The product of the numbers of cases in a script's selects is at most this,
	// so each transcript that can occur does so once in that many runs or more.
	maxOutcomes = 16
)

// A generator writes one script.
type generator struct {
	*rand.Rand
	script
	moves    []func() string // Each returns a step, and occurs as often as it weighs.
	cases    []func() string // The same for the cases of a selector.
	outcomes int
}

// A family adds its opening steps, moves and cases to a generator.
type family struct {
	percent int // The share of scripts that use it.
	add     func(*generator)
}

// Few families to a script keep the steps on the same few objects.
var coreFamilies = []family{
	{50, addChannels},
	{15, addMutexes},
	{20, addRWMutex},
	{15, addConds},
	{15, addWaitGroups},
	{15, addOnces},
	{20, addTimers},
	{8, addTickers},
	{20, addContexts},
	{5, addMap},
	{3, addAtomics},
}

// scriptsOf returns one script for the core, and one for the library.
func scriptsOf(seed uint64) []script {
	return []script{generate(seed, 0, coreFamilies), generate(seed, 1, libraryFamilies)}
}

func generate(seed, stream uint64, families []family) script {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, stream)), outcomes: 1}
	g.seed = seed
	for len(g.moves) == 0 {
		for _, f := range families {
			if g.chance(f.percent) {
				f.add(g)
			}
		}
	}
	for range minSteps + g.IntN(maxSteps-minSteps+1) {
		g.emit(pick(g, g.moves...)())
	}
	if g.chance(3) {
		g.emit(g.fatalStep())
	}
	return g.script
}

func (g *generator) emit(step string)        { g.steps = append(g.steps, step) }
func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

// value returns a word that no other step uses.
func (g *generator) value() string { return fmt.Sprint("v", len(g.steps)) }

func (g *generator) move(weight int, operands ...any) {
	for range weight {
		g.moves = append(g.moves, phrase(operands...))
	}
}

func (g *generator) selectorCase(operands ...any) {
	g.cases = append(g.cases, phrase(operands...))
}

// words joins its operands, calling those that are functions.
func words(operands ...any) string {
	texts := make([]string, len(operands))
	for i, operand := range operands {
		if f, ok := operand.(func() string); ok {
			operand = f()
		}
		texts[i] = fmt.Sprint(operand)
	}
	return strings.Join(texts, " ")
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// oneOf returns an operand that is drawn anew for each step.
func (g *generator) oneOf(choices ...any) func() string {
	return func() string { return words(pick(g, choices...)) }
}

// below returns an operand from 0 to n-1.
func (g *generator) below(n int) func() string {
	return func() string { return words(g.IntN(n)) }
}

// phrase returns an operand of several words.
func phrase(operands ...any) func() string {
	return func() string { return words(operands...) }
}

func (s script) String() string {
	var text strings.Builder
	for number, step := range s.steps {
		fmt.Fprintf(&text, "%d: %s\n", number, step)
	}
	return text.String()
}
