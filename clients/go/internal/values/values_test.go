package values

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("boom") }

type node struct{ Next *node }

func TestOddValuesBecomeStrictJSON(t *testing.T) {
	loop, ring := &node{}, map[string]any{}
	loop.Next, ring["self"] = loop, ring
	huge := new(big.Int).Lsh(big.NewInt(1), 100)
	for want, value := range map[string]any{
		`{"Next":"<cycle>"}`:                loop,
		`{"self":"<cycle>"}`:                ring,
		`["NaN","Infinity","-Infinity"]`:    []float64{math.NaN(), math.Inf(1), math.Inf(-1)},
		`["<chan int>","<func()>",null]`:    []any{make(chan int), func() {}, (*big.Int)(nil)},
		`1267650600228229401496703205376`:   huge,
		`[1267650600228229401496703205376]`: []any{*huge},
		`[18446744073709551615,"1e999"]`:    []any{uint64(math.MaxUint64), json.Number("1e999")},
		"\"a\uFFFD\\u0000\\n\"":             "a\xff\x00\n",
		"\"\uFFFD\"":                        json.RawMessage(`"\ud800"`),
		`"<unprintable *values.explosive>"`: explosive{},
		`"no"`:                              errors.New("no"),
		`{"[1,2]":"token=abc"}`:             map[[2]int][]byte{{1, 2}: []byte("token=abc")},
	} {
		if got := Detail(value); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWholeAgreesWithEncodingJSON(t *testing.T) {
	type inner struct{ Shadowed, Promoted int }
	value := struct {
		Shadowed string
		Renamed  []byte `json:"renamed"`
		Hidden   string `json:"-"`
		Empty    []int  `json:",omitempty"`
		Quoted   int64  `json:",string"`
		When     time.Time
		ByNumber map[int]float32
		private  int
		inner
	}{"outer", []byte{0, 255}, "secret", []int{}, 7, time.Unix(1, 0), map[int]float32{2: 0.1}, 1, inner{1, 2}}
	if want, _ := json.Marshal(value); Whole(value) != string(want) {
		t.Errorf("got %s, want %s", Whole(value), want)
	}
}

func TestDepthAndEffortAreBounded(t *testing.T) {
	var deep any
	for range 100 {
		deep = []any{deep}
	}
	if got := strings.Count(Whole(deep), "["); got != maxDepth {
		t.Errorf("depth is %d", got)
	}
	var wide any
	for range 10 {
		shared := make([]any, 1000)
		for i := range shared {
			shared[i] = wide
		}
		wide = shared
	}
	if got := Whole(wide); !json.Valid([]byte(got)) || len(got) <= MaxWholeBytes {
		t.Errorf("a cut value of %d bytes could pass for a whole result", len(got))
	}
}

func TestSharedLongStringsAreBounded(t *testing.T) {
	if got := Whole(slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 200)); len(got) > 2*maxJSONBytes {
		t.Errorf("wrote %d bytes", len(got))
	}
}

func TestHugeDetailKeepsItsStructure(t *testing.T) {
	got := Detail(map[string]string{"log": strings.Repeat("€", 6<<20)})
	if !strings.HasPrefix(got, `{"log":"€`) || len(got) > 1<<20 || !json.Valid([]byte(got)) || !utf8.ValidString(got) {
		t.Errorf("got %d bytes, beginning %.20q", len(got), got)
	}
}

func TestHugeValueCostsOnlyWhatIsKept(t *testing.T) {
	for name, value := range map[string]any{"bytes": make([]byte, 100<<20), "numbers": make([]int8, 100<<20)} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		text := Detail(value)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 50<<20 || len(text) > 4<<20 {
			t.Errorf("%s: %d bytes allocated, for %d of JSON", name, used, len(text))
		}
	}
}
