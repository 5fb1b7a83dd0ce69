package purge

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

// MaxLength bounds each field of a request, in bytes.
const MaxLength = 8192

// Request says what to invalidate. It has a URL or a pattern.
type Request struct {
	// URL is a path with its query, which matches on every host, or a whole http(s) URL.
	URL string `json:"url,omitempty"`
	// Pattern is a regular expression, which is searched for in the path and query.
	Pattern string `json:"pattern,omitempty"`
	// Host restricts a path or a pattern to one host, on any port.
	Host string `json:"host,omitempty"`
}

// Validate says what is wrong with the request, if anything.
func (r Request) Validate() error {
	_, err := r.ban()
	return err
}

// ban returns the arguments of varnishd's ban command. They test the request and not the
// object, so that they work with any VCL.
func (r Request) ban() ([]string, error) {
	target, pattern, host := strings.TrimSpace(r.URL), strings.TrimSpace(r.Pattern), strings.TrimSpace(r.Host)
	for _, field := range [][2]string{{"url", target}, {"pattern", pattern}, {"host", host}} {
		if len(field[1]) > MaxLength {
			return nil, fmt.Errorf("%s is longer than the limit of %d bytes", field[0], MaxLength)
		}
		if strings.ContainsFunc(field[1], unicode.IsControl) {
			return nil, fmt.Errorf("%s holds a control character", field[0])
		}
	}

	var ban []string
	switch {
	case (target == "") == (pattern == ""):
		return nil, errors.New("set either url or pattern")
	case pattern != "":
		expression, err := matchPattern(pattern)
		if err != nil {
			return nil, err
		}
		ban = []string{"req.url", "~", expression}
	default:
		urlHost, path, err := split(target)
		if err != nil {
			return nil, err
		}
		if urlHost != "" && host != "" {
			return nil, errors.New("url already names a host, so leave host out")
		}
		host += urlHost
		ban = matchPath(path)
	}
	if host == "" {
		return ban, nil
	}
	parsed, err := url.Parse("//" + host)
	if err != nil || parsed.Host != host || parsed.Hostname() == "" {
		return nil, fmt.Errorf("host %q is not a host name, such as example.com", host)
	}
	return append(ban, "&&", "req.http.host", "~", `(?i)^\[?`+regexp.QuoteMeta(parsed.Hostname())+`\]?(:\d+)?$`), nil
}

var wholeURL = regexp.MustCompile(`^(?i:https?\??)://([^/?]+)`)

// split leaves the path as it was written, since that is how Varnish compares it.
func split(target string) (host, path string, err error) {
	path, _, _ = strings.Cut(target, "#")
	if match := wholeURL.FindStringSubmatch(path); match != nil {
		return match[1], "/" + strings.TrimPrefix(path[len(match[0]):], "/"), nil
	}
	if !strings.HasPrefix(path, "/") {
		return "", "", fmt.Errorf("url %q must start with /, http:// or https://", target)
	}
	return "", path, nil
}

// matchPath lets a space or an accent match in each form in which clients send it.
func matchPath(path string) []string {
	var pattern strings.Builder
	exact := true
	for _, c := range []byte(path) {
		if c == ' ' || c > unicode.MaxASCII {
			exact = false
			fmt.Fprintf(&pattern, `(?:\x%02x|(?i:%%%02x))`, c, c)
		} else {
			pattern.WriteString(regexp.QuoteMeta(string(c)))
		}
	}
	if exact {
		return []string{"req.url", "==", path}
	}
	return []string{"req.url", "~", "^" + pattern.String() + "$"}
}
