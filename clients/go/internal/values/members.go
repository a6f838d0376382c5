package values

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

type member struct {
	name  string
	value reflect.Value
}

func mapMembers(v reflect.Value) []member {
	members := make([]member, 0, v.Len())
	taken := make(map[string]bool, v.Len())
	for key, value := range v.Seq2() {
		name := keyName(key)
		for taken[name] {
			name += "_" + strconv.Itoa(len(members))
		}
		taken[name] = true
		members = append(members, member{name, value})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	return members
}

func keyName(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return wellFormed(key.String())
	}
	// No depth is left for a key's own members, since it may lead back to the map.
	e := encoder{depth: maxDepth}
	if key.Kind() == reflect.Struct || key.Kind() == reflect.Array {
		e.depth--
	}
	e.value(key)
	var name string
	if json.Unmarshal(e.out, &name) != nil || name == "" {
		return string(e.out)
	}
	return name
}

func structMembers(v reflect.Value) []member {
	fields := fieldsOf(v.Type())
	members := make([]member, 0, len(fields))
	for _, each := range fields {
		value, err := v.FieldByIndexErr(each.index)
		if err != nil || each.omitZero && value.IsZero() || each.omitEmpty && isEmpty(value) {
			continue
		}
		if each.quoted {
			value = quoted(value)
		}
		members = append(members, member{each.name, value})
	}
	return members
}

func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice:
		return v.Len() == 0
	}
	return v.Kind() != reflect.Struct && v.IsZero()
}

// quoted applies the "string" option, which holds only for scalars.
func quoted(v reflect.Value) reflect.Value {
	it := reflect.Indirect(v)
	if it.Kind() == reflect.Bool || it.Kind() == reflect.String || it.CanInt() || it.CanUint() || it.CanFloat() {
		var e encoder
		e.value(it)
		return reflect.ValueOf(string(e.out))
	}
	return v
}

type field struct {
	name                        string
	index                       []int
	omitEmpty, omitZero, quoted bool
}

var fieldsByType sync.Map

// fieldsOf reads a struct's json tags. Of two fields with one name, the less embedded wins.
func fieldsOf(kind reflect.Type) []field {
	if known, ok := fieldsByType.Load(kind); ok {
		return known.([]field)
	}
	all := collect(kind, nil, nil)
	slices.SortStableFunc(all, func(a, b field) int { return cmp.Compare(len(a.index), len(b.index)) })
	var fields []field
	for _, each := range all {
		if !slices.ContainsFunc(fields, func(f field) bool { return f.name == each.name }) {
			fields = append(fields, each)
		}
	}
	fieldsByType.Store(kind, fields)
	return fields
}

func collect(kind reflect.Type, at []int, outer []reflect.Type) (fields []field) {
	if slices.Contains(outer, kind) {
		return nil
	}
	for i := range kind.NumField() {
		it, index := kind.Field(i), append(slices.Clone(at), i)
		tag := strings.Split(it.Tag.Get("json"), ",")
		inner := it.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch has := func(option string) bool { return slices.Contains(tag[1:], option) }; {
		case it.Tag.Get("json") == "-":
		case it.Anonymous && tag[0] == "" && inner.Kind() == reflect.Struct:
			fields = append(fields, collect(inner, index, append(outer, kind))...)
		case it.IsExported():
			name := cmp.Or(tag[0], it.Name)
			fields = append(fields, field{name, index, has("omitempty"), has("omitzero"), has("string")})
		}
	}
	return fields
}
