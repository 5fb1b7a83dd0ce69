package purge

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// IsApplicationMethod reports whether applications purge a Varnish with an HTTP method.
func IsApplicationMethod(method string) bool {
	return method == "PURGE" || method == "BAN" || method == "PURGEKEYS"
}

var (
	// tagLists are the headers that hold tags as they are: Drupal's, and those for vmod xkey.
	tagLists = []string{"Cache-Tags", "Purge-Cache-Tags", "xkey", "xkey-purge", "xkey-softpurge"}
	// tagPatterns are the headers that hold a regular expression for tags: Magento's, WordPress's and FOSHttpCache's.
	tagPatterns = []string{"X-Magento-Tags-Pattern", "X-Cache-Tags-Pattern", "X-Cache-Tags"}

	// tagAnchors matches what those expressions have around tags. The last is FOSHttpCache 1's.
	tagAnchors = regexp.MustCompile(`\(\^\|,\)|\(,\|\$\)|\(,\.\+\)\?\$`)
	// wildcard matches that of a glob and that of a regular expression.
	wildcard = regexp.MustCompile(`\.?\*`)
)

// FromApplication returns what a request names that Drupal, Magento, WordPress or FOSHttpCache
// wrote for a VCL of their own. site is the request's host, or "" if that names no site.
func FromApplication(r *http.Request, site string) (Targets, error) {
	// A purge that is not understood must not pass for one of the path /.
	for name := range r.Header {
		if lower := strings.ToLower(name); (strings.Contains(lower, "tags") || strings.Contains(lower, "ban-")) &&
			!slices.ContainsFunc(slices.Concat(tagLists, tagPatterns), func(known string) bool { return strings.EqualFold(known, name) }) {
			return nil, fmt.Errorf("the header %s is unknown: send tags in %s", name, tagLists[0])
		}
	}
	host, hostErr := headerExpression(r, "X-Host", anyWord)
	contentType, typeErr := headerExpression(r, "X-Content-Type", wholeText)
	url, urlErr := headerExpression(r, "X-Url", wholeText)
	tags, tagsErr := applicationTags(r, Scope{Host: host, ContentType: contentType, URL: url})
	method := strings.ToLower(strings.TrimSpace(r.Header.Get("X-Purge-Method")))
	switch err := errors.Join(hostErr, typeErr, urlErr, tagsErr); {
	case err != nil || len(tags) > 0:
		return tags, err
	case r.Method == "PURGEKEYS" || method == "tags":
		return nil, errors.New("no header of the request holds tags")
	case r.Method == "BAN" && r.Header.Get("X-Url")+r.Header.Get("X-Host")+r.Header.Get("X-Content-Type") != "":
		pattern := cmp.Or(strings.TrimSpace(r.Header.Get("X-Url")), "^")
		return Targets{{Scope: Scope{Host: host, ContentType: contentType}, Pattern: pattern}}, checkURLPattern("X-Url", pattern)
	case r.Method == "BAN" || method == "regex":
		parts := wildcard.Split(pathOf(r), -1)
		for i := range parts {
			parts[i] = regexp.QuoteMeta(parts[i])
		}
		return Request{Pattern: "^" + strings.Join(parts, ".*"), Host: site}.Targets()
	default:
		return Request{URL: pathOf(r), Host: site}.Targets()
	}
}

// pathOf returns the path and query as they were sent, also to a proxy.
func pathOf(r *http.Request) string {
	return "/" + strings.TrimPrefix(strings.TrimPrefix(r.RequestURI, wholeURL.FindString(r.RequestURI)), "/")
}

// headerExpression returns "" for a header that is absent or matches everything.
func headerExpression(r *http.Request, name string, anchors anchoring) (string, error) {
	pattern, err := clean(name, r.Header.Get(name))
	if err != nil || pattern == "" || pattern == ".*" {
		return "", err
	}
	e, err := bounded(name, pattern, anchors)
	return e.text, err
}

func applicationTags(r *http.Request, scope Scope) (targets Targets, err error) {
	for _, name := range slices.Concat(tagLists, tagPatterns) {
		for _, value := range r.Header.Values(name) {
			tags := strings.FieldsFunc(value, func(c rune) bool { return strings.ContainsRune(" \t,|", c) })
			if value == ".*" {
				targets = append(targets, Target{Scope: scope, Tagged: true})
				continue
			}
			// Drupal can be set to send its list in X-Cache-Tags too.
			if slices.Contains(tagPatterns, name) && (name != "X-Cache-Tags" || strings.ContainsAny(value, `(\*`)) {
				if tags, err = tagsOfPattern(name, value); err != nil {
					return nil, err
				}
			}
			if len(tags) == 0 {
				return nil, fmt.Errorf("%s is empty", name)
			}
			for _, tag := range tags {
				if tag, err = clean("a tag in "+name, tag); err != nil {
					return nil, err
				}
				targets = append(targets, Target{Scope: scope, Tag: tag})
			}
		}
	}
	return targets, nil
}

// tagsOfPattern reads the tags out of an expression, so that none of an application's reaches varnishd.
func tagsOfPattern(name, pattern string) (tags []string, err error) {
	var tag []byte
	escaped := false
	for _, c := range []byte(tagAnchors.ReplaceAllString(pattern, "") + "|") {
		switch {
		case escaped:
			tag, escaped = append(tag, c), false
		case c == '\\':
			escaped = true
		case c == '|':
			if text := strings.TrimSpace(string(tag)); text != "" {
				tags = append(tags, text)
			}
			tag = nil
		case strings.IndexByte(`*+?[]{}^$`, c) >= 0:
			return nil, fmt.Errorf("%s holds %q, but must be .* or list whole tags", name, c)
		case c != '(' && c != ')':
			tag = append(tag, c)
		}
	}
	return tags, nil
}
