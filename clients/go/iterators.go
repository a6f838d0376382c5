package roundabout

import (
	"fmt"
	"reflect"
	"sync"

	"example.com/roundabout/internal/pb"
)

const keptItems = 100

// callToEnd calls fn, and then ends the call with the event that ended makes of its result. If that
// is an iter.Seq or iter.Seq2, the call lasts until the first loop over it is done, and its result
// is the first items. A call that was stopped fails with the cause, whatever fn returned.
func callToEnd[T any](call *liveCall, fn func() (T, error), ended func(result any, failed *failure) *pb.Progress) (out T, err error) {
	end := func(result any, failed *failure) { call.end(ended(result, failed)) }
	callThen(func() error {
		out, err = fn()
		if cause := call.stopCause(); cause != nil {
			err = cause
		}
		return err
	}, func(failed *failure) {
		if seq := reflect.ValueOf(out); failed == nil && isIterator(seq) {
			out = followIterator(call, seq, end).Interface().(T)
		} else {
			end(out, failed)
		}
	})
	return out, err
}

func isIterator(v reflect.Value) bool {
	return v.Kind() == reflect.Func && !v.IsNil() && (v.Type().CanSeq() || v.Type().CanSeq2())
}

// followIterator wraps seq. A panic fails the call, and so does an error as a pair's second value.
// Such an iterator's last pair also tells its reader that the call was stopped.
func followIterator(call *liveCall, seq reflect.Value, ended func(any, *failure)) reflect.Value {
	var once sync.Once
	yieldType := seq.Type().In(0)
	hasErrors := yieldType.NumIn() == 2 && yieldType.In(1) == reflect.TypeFor[error]()
	call.setUnread(true)
	return reflect.MakeFunc(seq.Type(), func(args []reflect.Value) []reflect.Value {
		call.setUnread(false)
		var yielded items
		reading := true
		yield := reflect.MakeFunc(yieldType, func(item []reflect.Value) []reflect.Value {
			if hasErrors && call.stopCause() != nil {
				return []reflect.Value{reflect.Zero(yieldType.Out(0))}
			}
			yielded.add(item)
			more := args[0].Call(item)
			reading = more[0].Bool()
			return more
		})
		callThen(func() error {
			seq.Call([]reflect.Value{yield})
			cause := call.stopCause()
			if cause == nil {
				return yielded.err
			}
			if hasErrors && reading {
				args[0].Call([]reflect.Value{reflect.Zero(yieldType.In(0)), reflect.ValueOf(cause)})
			}
			return cause
		}, func(failed *failure) {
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
