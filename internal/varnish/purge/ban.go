package purge

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// ban is the arguments of varnishd's ban command.
type ban []string

// and returns the ban with one more test, unless expression is "".
func (b ban) and(field, expression string) ban {
	switch {
	case expression == "":
		return b
	case len(b) == 0:
		return ban{field, "~", expression}
	}
	return slices.Concat(b, ban{"&&", field, "~", expression})
}

const (
	urlField   = "obj.http." + vcl.URLHeader
	keyField   = "obj.http." + vcl.KeyHeader
	timesField = "obj.http." + vcl.TimesHeader
)

// layout says what bans can test in a cache.
type layout struct {
	// Stamped is true if objects have the headers of vcl.AddStamps. Otherwise bans have to test the
	// request, which varnishd's ban lurker cannot, so that they pile up.
	Stamped bool
	vcl.Caching
}

// bans returns few bans that together match targets, among the objects that pass the tests of among.
func (l layout) bans(among ban, targets Targets) (bans []ban) {
	var scopes []Scope
	byScope := map[Scope]Targets{}
	for _, t := range targets.distinct() {
		if byScope[t.Scope] == nil {
			scopes = append(scopes, t.Scope)
		}
		byScope[t.Scope] = append(byScope[t.Scope], t)
	}
	for _, scope := range scopes {
		within := l.narrow(among, scope)
		bans = slices.Concat(bans, l.urlBans(within, byScope[scope]), tagBans(within, byScope[scope]))
	}
	return bans
}

func (l layout) urlField() string {
	if l.Stamped {
		return urlField
	}
	return "req.url"
}

func (l layout) narrow(b ban, scope Scope) ban {
	switch {
	case !l.Stamped:
		b = b.and("req.http.host", scope.Host)
	case !l.AnyHost:
		b = b.and(timesField, scope.Host)
	}
	return b.and("obj.http.Content-Type", scope.ContentType).and(l.urlField(), scope.URL)
}

func (l layout) urlBans(within ban, targets Targets) (bans []ban) {
	add := func(field, before string, expressions []string, after string) {
		for _, e := range expressions {
			bans = append(bans, within.and(field, before+e+after))
		}
	}
	var paths, keys, withQuery []string
	for _, t := range targets {
		if t.Path == "" {
			continue
		}
		paths, keys = append(paths, t.Path), append(keys, "/"+strings.TrimSuffix(t.Path[1:], "/"))
		if path, _, found := strings.Cut(t.Path, "?"); found {
			withQuery = append(withQuery, path)
		}
	}
	add(l.urlField(), "^", anyOf(paths, quotePath), "$")
	add(l.urlField(), "", patterns(targets, wholeText), "")
	if l.Aliases {
		// The URL may be what vcl_hash made of the one that was fetched, perhaps with a host before it.
		add(keyField, `(?i)(?:^|\s)[^\s/]*+`, anyOf(keys, quotePath), `/?(?:\s|$)`)
		add(keyField, "", patterns(targets, anyWord), "")
		// Or it is itself an alias, and only vcl_hash knows which of its parameters count.
		add(urlField, "(?i)^", anyOf(withQuery, quotePath), `(?:\?|$)`)
	}
	return bans
}

func patterns(targets Targets, anchors anchoring) []string {
	var expressions []expression
	for _, t := range targets {
		if t.Pattern == "" {
			continue
		}
		e, err := bounded("pattern", t.Pattern, anchors)
		if err != nil {
			e = expression{text: "^"} // its anchors took it over the limit, and purging too much is safe
		}
		expressions = append(expressions, e)
	}
	return join(expressions)
}

func tagBans(within ban, targets Targets) (bans []ban) {
	var tags, expressions []string
	for _, t := range targets {
		if t.Tagged {
			expressions = append(expressions, "^")
		} else if t.Tag != "" {
			tags = append(tags, t.Tag)
		}
	}
	for _, e := range anyOf(tags, quote) {
		// With the tag first, PCRE searches a long header for its first byte.
		expressions = append(expressions, `(?<![^\s,])`+e+`(?![^\s,])`)
	}
	for _, e := range expressions {
		for _, header := range vcl.TagHeaders {
			bans = append(bans, within.and("obj.http."+header, e))
		}
	}
	return bans
}

// issue adds bans to a varnishd. A refusal of one does not keep the others back.
func issue(ctx context.Context, client *admin.Client, bans []ban) (refusals error) {
	for _, b := range bans {
		_, err := client.Do(ctx, "ban", b...)
		if admin.Refused(err) {
			running, err := client.Running(ctx)
			if err != nil || !running {
				return err // a varnishd that is still starting has cached nothing
			}
		} else if err != nil {
			return err
		}
		refusals = errors.Join(refusals, err)
	}
	return refusals
}
