package purge

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

const (
	// MaxLength bounds each URL, pattern, tag and host of a request, in bytes.
	MaxLength = 8192
	// MaxSize bounds a whole request, in bytes.
	MaxSize = 64 << 10
)

// Request says what to invalidate. It has URLs, a pattern or tags.
type Request struct {
	// URL is a path with its query, which matches on every host, or a whole http(s) URL.
	URL string `json:"url,omitempty"`
	// URLs holds more of them.
	URLs []string `json:"urls,omitempty"`
	// Pattern is a regular expression, which is searched for in the path and query.
	Pattern string `json:"pattern,omitempty"`
	// Tags matches each object that has one of them.
	Tags []string `json:"tags,omitempty"`
	// Host restricts paths, a pattern or tags to one host, on any port.
	Host string `json:"host,omitempty"`
}

// Targets returns what the request names, or what is wrong with it.
func (r Request) Targets() (Targets, error) {
	pattern, patternErr := clean("pattern", r.Pattern)
	host, hostErr := clean("host", r.Host)
	if err := errors.Join(patternErr, hostErr); err != nil {
		return nil, err
	}
	scope, err := hostScope(host)
	if err != nil {
		return nil, err
	}

	var targets Targets
	hasURL := strings.TrimSpace(r.URL) != ""
	hasURLs, hasPattern, hasTags := hasURL || len(r.URLs) > 0, pattern != "", len(r.Tags) > 0
	switch {
	case hasURLs && !hasPattern && !hasTags:
		if targets, err = listTargets("urls", r.URLs, scope, urlTarget); err == nil && hasURL {
			var target Target
			target, err = urlTarget("url", r.URL, scope)
			targets = append(targets, target)
		}
	case hasPattern && !hasURLs && !hasTags:
		targets, err = Targets{{Scope: scope, Pattern: pattern}}, checkURLPattern("pattern", pattern)
	case hasTags && !hasURLs && !hasPattern:
		targets, err = listTargets("tags", r.Tags, scope, tagTarget)
	default:
		err = errors.New("set either url or pattern, or else a list in urls or tags")
	}
	if err != nil {
		return nil, err
	}
	if len(strings.Join(r.URLs, ""))+len(strings.Join(r.Tags, "")) > MaxSize {
		return nil, fmt.Errorf("the request is longer than the limit of %d bytes: split it", MaxSize)
	}
	return targets, nil
}

func listTargets(field string, list []string, scope Scope, parse func(field, text string, scope Scope) (Target, error)) (Targets, error) {
	targets := make(Targets, len(list))
	for i, text := range list {
		var err error
		if targets[i], err = parse(fmt.Sprintf("%s[%d]", field, i), text, scope); err != nil {
			return nil, err
		}
	}
	return targets, nil
}

// clean trims a value, and checks what holds for every field.
func clean(field, text string) (string, error) {
	switch text = strings.TrimSpace(text); {
	case len(text) > MaxLength:
		return "", fmt.Errorf("%s is longer than the limit of %d bytes", field, MaxLength)
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", fmt.Errorf("%s holds a control character", field)
	}
	return text, nil
}

// hostScope takes "" for every host.
func hostScope(host string) (Scope, error) {
	if host == "" {
		return Scope{}, nil
	}
	parsed, err := url.Parse("//" + host)
	if err != nil || parsed.Host != host || parsed.Hostname() == "" {
		return Scope{}, fmt.Errorf("host %q is not a host name, such as example.com", host)
	}
	return Scope{Host: `(?i)(?:^|,)\[?` + quote(parsed.Hostname()) + `\]?(?::\d+)?$`}, nil
}

var wholeURL = regexp.MustCompile(`^(?i:https?\??)://([^/?]+)`)

// urlTarget leaves the path as it was written, since that is how Varnish compares it.
func urlTarget(field, text string, scope Scope) (Target, error) {
	text, err := clean(field, text)
	if err != nil {
		return Target{}, err
	}
	path, _, _ := strings.Cut(text, "#")
	switch match := wholeURL.FindStringSubmatch(path); {
	case match != nil && scope.Host != "":
		err = fmt.Errorf("%s already names a host, so leave host out", field)
	case match != nil:
		path = "/" + strings.TrimPrefix(path[len(match[0]):], "/")
		if scope, err = hostScope(match[1]); err != nil {
			err = fmt.Errorf("%s: %w", field, err)
		}
	case !strings.HasPrefix(path, "/"):
		err = fmt.Errorf("%s %q must start with /, http:// or https://", field, text)
	}
	return Target{Scope: scope, Path: path}, err
}

func tagTarget(field, text string, scope Scope) (Target, error) {
	tag, err := clean(field, text)
	switch {
	case err != nil:
	case tag == "":
		err = fmt.Errorf("%s is empty", field)
	case strings.ContainsAny(tag, " ,"):
		err = fmt.Errorf("%s %q holds a space or a comma, which separate tags: give each tag by itself", field, tag)
	}
	return Target{Scope: scope, Tag: tag}, err
}
