package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/internal/outcome"
)

// A CRD's schema admits values that Go cannot decode, such as the integer 110.00000000000001,
// and an object may have been stored under another schema. One such object would fail every list
// of its kind. So the clients in this file leave out each such value, and say so on the object.

// invalidFieldAnnotation has a line for each such value. It exists only in memory.
const invalidFieldAnnotation = "zonewise.io/invalid-field"

// hugeExponent matches a quantity such as "1e-999999999", which takes hours to parse.
var hugeExponent = regexp.MustCompile(`":"[+-]?[0-9.]+[eE][+-]?[0-9]{4,}"`)

// InvalidField returns an error that names a value which was left out of obj, if one was.
// Paths, if any are given, narrow that to values under them.
func InvalidField(obj metav1.Object, paths ...string) error {
	for message := range strings.Lines(obj.GetAnnotations()[invalidFieldAnnotation]) {
		if len(paths) == 0 || slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(message, path) }) {
			return outcome.Outcome{Reason: ReasonInvalidField, Message: strings.TrimSpace(message)}
		}
	}
	return nil
}

// NewLenientClient returns a REST client for a generated client of custom resources.
func NewLenientClient(config *rest.Config, group schema.GroupVersion, codecs serializer.CodecFactory) (*rest.RESTClient, error) {
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", &group, lenientSerializer{codecs.WithoutConversion()}
	return rest.RESTClientFor(config)
}

type lenientSerializer struct{ runtime.NegotiatedSerializer }

func (s lenientSerializer) DecoderToVersion(decoder runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return lenientDecoder{s.NegotiatedSerializer.DecoderToVersion(decoder, version)}
}

type lenientDecoder struct{ strict runtime.Decoder }

type jsonObject = map[string]json.RawMessage

func (d lenientDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if !hugeExponent.Match(data) {
		if obj, kind, err := d.strict.Decode(data, defaults, into); err == nil {
			return obj, kind, nil
		}
	}
	if into != nil {
		reflect.ValueOf(into).Elem().SetZero()
	}
	return d.strict.Decode(d.repair(data), defaults, into)
}

// repair returns an object, or a list of them, without the values that do not decode.
func (d lenientDecoder) repair(data json.RawMessage) json.RawMessage {
	var object jsonObject
	if d.check(data) == nil || json.Unmarshal(data, &object) != nil {
		return data
	}
	var items []json.RawMessage
	if json.Unmarshal(object["items"], &items) == nil {
		for i := range items {
			items[i] = d.repair(items[i])
		}
		object["items"] = encode(items)
		return encode(object)
	}

	var meta metav1.ObjectMeta
	_ = json.Unmarshal(object["metadata"], &meta) // the API server holds it to the same type
	var invalid strings.Builder
	for _, name := range []string{"spec", "status"} {
		object[name] = prune(field.NewPath(name), object[name], &invalid, func(value json.RawMessage) error {
			return d.check(encode(jsonObject{"apiVersion": object["apiVersion"], "kind": object["kind"], name: value}))
		})
	}
	metav1.SetMetaDataAnnotation(&meta, invalidFieldAnnotation, invalid.String())
	object["metadata"] = encode(meta)
	return encode(object)
}

// prune replaces the smallest parts of value that fail check by null, and names each in invalid.
func prune(path *field.Path, value json.RawMessage, invalid io.Writer, check func(json.RawMessage) error) json.RawMessage {
	cause := check(value)
	var fields jsonObject
	var items []json.RawMessage
	switch {
	case cause == nil:
		return value
	case json.Unmarshal(value, &fields) == nil && check([]byte("{}")) == nil:
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			fields[name] = prune(path.Child(name), fields[name], invalid, func(v json.RawMessage) error { return check(encode(jsonObject{name: v})) })
		}
		return encode(fields)
	case json.Unmarshal(value, &items) == nil && check([]byte("[]")) == nil:
		for i := range items {
			items[i] = prune(path.Index(i), items[i], invalid, func(v json.RawMessage) error { return check(encode([]json.RawMessage{v})) })
		}
		return encode(items)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](cause); ok {
		cause = fmt.Errorf("it must be of type %s", mismatch.Type.Kind())
	}
	fmt.Fprintf(invalid, "%s: cannot read the value %.80s: %v\n", path, value, cause)
	return nil
}

// check decodes data with a word in place of each huge exponent, which fails only for a quantity.
func (d lenientDecoder) check(data []byte) error {
	_, _, err := d.strict.Decode(hugeExponent.ReplaceAll(data, []byte(`":"word"`)), nil, nil)
	return err
}

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // API types and what was decoded always encode
	return data
}
