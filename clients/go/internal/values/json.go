package values

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// MaxWholeBytes is the largest result, checkpoint or answer that the sidecar takes.
const MaxWholeBytes = 768 << 10

const (
	maxDepth = 64
	// Above what a result may hold, so no result is cut silently.
	maxItems = 1_000_000
	// The sidecar cannot parse a longer integer.
	maxDigits = 4300
)

// Whole returns strict JSON for a program to read, as encoding/json would write it. What
// encoding/json refuses becomes a string that describes it.
func Whole(value any) string {
	return (&encoder{whole: true}).run(value)
}

// Detail returns strict JSON for the record, cut if it would not fit in a message. Bytes go as
// text rather than base64, so that the sidecar can see secrets in them.
func Detail(value any) string {
	text := (&encoder{}).run(value)
	if len(text) > maxJSONBytes {
		// Keep the structure if we can: the sidecar finds secrets by their keys.
		text = (&encoder{cutStrings: true}).run(value)
	}
	if len(text) > maxJSONBytes {
		return string(appendQuoted(nil, cut(text)))
	}
	return text
}

// Decode is json.Unmarshal, except that a number in an interface keeps all its digits.
func Decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

type encoder struct {
	whole, cutStrings bool
	out               []byte
	depth, items      int
	path              []reference
}

type reference struct {
	kind    reflect.Type
	address uintptr
	length  int
}

func (e *encoder) run(value any) string {
	e.value(reflect.ValueOf(value))
	return string(e.out)
}

func (e *encoder) raw(text string) { e.out = append(e.out, text...) }

func (e *encoder) text(text string) {
	if len(e.out) > maxJSONBytes {
		text = "<too large>" // One long string may be shared a million times.
	} else if e.cutStrings || !e.whole && len(text) > maxJSONBytes {
		text = cut(text)
	}
	e.out = appendQuoted(e.out, text)
}

// bytes copies only what it keeps.
func (e *encoder) bytes(data []byte) {
	if len(data) <= 2*keptBytes || len(data) <= maxJSONBytes && !e.cutStrings && len(e.out) <= maxJSONBytes {
		e.text(string(data))
		return
	}
	// Less is kept than of a string, so that the text is not cut again.
	const kept = keptBytes / 2
	e.text(fmt.Sprintf("%s[%d bytes cut]%s", data[:kept], len(data)-2*kept, data[len(data)-kept:]))
}

func (e *encoder) value(v reflect.Value) {
	switch v.Kind() {
	case reflect.Invalid:
		e.raw("null")
		return
	case reflect.Interface:
		e.value(v.Elem())
		return
	case reflect.Pointer, reflect.Map, reflect.Slice:
		if v.IsNil() {
			e.raw("null")
			return
		}
		here := reference{kind: v.Type(), address: v.Pointer()}
		if v.Kind() == reflect.Slice {
			here.length = v.Len()
		}
		if slices.Contains(e.path, here) {
			e.text("<cycle>")
			return
		}
		if len(e.path) > 4*maxDepth {
			e.text("<too deep>")
			return
		}
		e.path = append(e.path, here)
		defer func() { e.path = e.path[:len(e.path)-1] }()
	}
	if !e.byMethod(v) {
		e.byKind(v)
	}
}

// byMethod encodes a value with its own method, and reports whether it has one.
func (e *encoder) byMethod(v reflect.Value) (done bool) {
	if !v.CanInterface() {
		return false
	}
	if v.Kind() != reflect.Pointer && v.Type().PkgPath() != "" {
		// Such types as big.Int have their methods on the pointer.
		if !v.CanAddr() {
			addressable := reflect.New(v.Type()).Elem()
			addressable.Set(v)
			v = addressable
		}
		v = v.Addr()
	}
	if v.NumMethod() == 0 {
		return false
	}
	unprintable := func() { e.text(fmt.Sprintf("<unprintable %s>", v.Type())) }
	defer func() {
		if recover() != nil {
			unprintable()
			done = true
		}
	}()
	switch it := v.Interface().(type) {
	case *json.Number:
		e.number(it.String())
	case json.Marshaler:
		// Its output may be too deep, or hold half a surrogate pair, so it is written afresh.
		var plain any
		if text, err := it.MarshalJSON(); err != nil {
			unprintable()
		} else if !json.Valid(text) || Decode(text, &plain) != nil {
			e.text(string(text))
		} else {
			e.value(reflect.ValueOf(plain))
		}
	case encoding.TextMarshaler:
		if text, err := it.MarshalText(); err != nil {
			unprintable()
		} else {
			e.text(string(text))
		}
	case error:
		e.text(it.Error())
	default:
		return false
	}
	return true
}

func (e *encoder) number(text string) {
	_, err := strconv.ParseFloat(text, 64)
	integer := text != "" && strings.Trim(text, "-0123456789") == ""
	if json.Valid([]byte(text)) && len(text) <= maxDigits && (integer || err == nil) {
		e.raw(text)
	} else {
		e.text(text)
	}
}

func (e *encoder) byKind(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		e.text(v.String())
	case kind == reflect.Bool:
		e.out = strconv.AppendBool(e.out, v.Bool())
	case v.CanInt():
		e.out = strconv.AppendInt(e.out, v.Int(), 10)
	case v.CanUint():
		e.out = strconv.AppendUint(e.out, v.Uint(), 10)
	case v.CanFloat():
		e.float(v.Float(), v.Type().Bits())
	case v.CanComplex():
		e.text(fmt.Sprint(v.Complex()))
	case kind == reflect.Pointer:
		e.value(v.Elem())
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		if e.whole {
			e.text(base64.StdEncoding.EncodeToString(v.Bytes()))
		} else {
			e.bytes(v.Bytes())
		}
	case kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map, kind == reflect.Struct:
		e.container(v)
	default:
		e.text(fmt.Sprintf("<%s>", v.Type()))
	}
}

func (e *encoder) float(number float64, bits int) {
	switch size := math.Abs(number); {
	case math.IsNaN(number):
		e.text("NaN")
	case math.IsInf(number, 1):
		e.text("Infinity")
	case math.IsInf(number, -1):
		e.text("-Infinity")
	case size != 0 && (size < 1e-6 || size >= 1e21):
		e.out = strconv.AppendFloat(e.out, number, 'e', -1, bits)
	default:
		e.out = strconv.AppendFloat(e.out, number, 'f', -1, bits)
	}
}

func (e *encoder) container(v reflect.Value) {
	if e.depth >= maxDepth {
		e.text("<too deep>")
		return
	}
	// A result is never replaced by a marker that would make it small enough to be stored.
	if e.items > maxItems || !e.whole && v.Kind() == reflect.Map && v.Len() > maxItems {
		e.text("<too many items>")
		return
	}
	e.depth++
	switch v.Kind() {
	case reflect.Map:
		e.object(mapMembers(v))
	case reflect.Struct:
		e.object(structMembers(v))
	default:
		e.raw("[")
		for i := range v.Len() {
			if i > 0 {
				e.raw(",")
			}
			if e.items++; e.items > maxItems {
				e.text(fmt.Sprintf("<%d more items>", v.Len()-i))
				break
			}
			e.value(v.Index(i))
		}
		e.raw("]")
	}
	e.depth--
}

func (e *encoder) object(members []member) {
	e.items += len(members)
	e.raw("{")
	for i, each := range members {
		if i > 0 {
			e.raw(",")
		}
		e.out = append(appendQuoted(e.out, each.name), ':')
		e.value(each.value)
	}
	e.raw("}")
}
