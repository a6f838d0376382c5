package roundabout

import (
	"fmt"
	"reflect"
	"sync"
)

const keptItems = 100

// callToEnd calls fn, and then ended with its result. If that is an iter.Seq or iter.Seq2, the
// call lasts until the first loop over it is done, and its result is the first items.
func callToEnd[T any](fn func() (T, error), ended func(result any, failed *failure)) (out T, err error) {
	callThen(func() error { out, err = fn(); return err }, func(failed *failure) {
		if seq := reflect.ValueOf(out); failed == nil && isIterator(seq) {
			out = followIterator(seq, ended).Interface().(T)
		} else {
			ended(out, failed)
		}
	})
	return out, err
}

func isIterator(v reflect.Value) bool {
	return v.Kind() == reflect.Func && !v.IsNil() && (v.Type().CanSeq() || v.Type().CanSeq2())
}

// followIterator wraps seq. A panic fails the call, and so does an error as a pair's second value.
func followIterator(seq reflect.Value, ended func(any, *failure)) reflect.Value {
	var once sync.Once
	return reflect.MakeFunc(seq.Type(), func(args []reflect.Value) []reflect.Value {
		var yielded items
		yield := reflect.MakeFunc(args[0].Type(), func(item []reflect.Value) []reflect.Value {
			yielded.add(item)
			return args[0].Call(item)
		})
		callThen(func() error { seq.Call([]reflect.Value{yield}); return yielded.err }, func(failed *failure) {
			once.Do(func() { ended(yielded.result(), failed) })
		})
		return nil
	})
}

type items struct {
	kept  []any
	count int
	err   error
}

func (it *items) add(item []reflect.Value) {
	var value any = []any{item[0].Interface(), item[len(item)-1].Interface()}
	if len(item) == 1 {
		value = item[0].Interface()
	} else if item[1].Type() == reflect.TypeFor[error]() {
		if value = item[0].Interface(); it.err == nil {
			it.err, _ = item[1].Interface().(error)
		}
	}
	if it.count++; it.count <= keptItems {
		it.kept = append(it.kept, value)
	}
}

func (it *items) result() []any {
	if it.count > keptItems {
		return append(it.kept, fmt.Sprintf("<%d more items>", it.count-keptItems))
	}
	return append([]any{}, it.kept...)
}
