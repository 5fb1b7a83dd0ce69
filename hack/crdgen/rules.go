package main

import (
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const (
	unchanged = "self == oldSelf.value()"
	// The schema takes 110.00000000000001 for an integer, but CEL cannot read it, and an object
	// that holds it differs from itself. Its rules apply again to the edit that corrects it.
	unreadable = "self != self"
)

// exemptStoredValues makes each rule pass a value that an update leaves as it was. The API server
// runs every rule on every write, status and finalizers included, and its own ratcheting
// forgives a rule that is false but not one that fails, say on a missing field.
//
// Rules that use oldSelf are left alone, and so are the items of lists without keys, which have
// no old value. Such rules must guard each field that they read.
func exemptStoredValues(schema *apiextensionsv1.JSONSchemaProps) error {
	for i := range schema.XValidations {
		rule := &schema.XValidations[i]
		if strings.Contains(rule.Rule, "oldSelf") {
			continue
		}
		exemption := unchanged
		switch schema.Type {
		case "object", "array":
			exemption += " || " + unreadable
		case "string":
		default:
			return fmt.Errorf("rule %q would fail on a stored number that CEL cannot read: put it on the parent, with a fieldPath", rule.Rule)
		}
		rule.Rule = fmt.Sprintf("oldSelf.hasValue() && (%s) || (%s)", exemption, rule.Rule)
		rule.OptionalOldSelf = new(true)
	}
	for name, property := range schema.Properties {
		if err := exemptStoredValues(&property); err != nil {
			return err
		}
		schema.Properties[name] = property
	}
	if len(schema.XListMapKeys) > 0 {
		return exemptStoredValues(schema.Items.Schema)
	}
	return nil
}
