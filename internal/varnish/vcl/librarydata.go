package vcl

import (
	"fmt"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
	"time"
)

// maxRetryWindow lets two attempts run into varnishd's connect_timeout before the third.
const maxRetryWindow = 10 * time.Second

var (
	// identityHeaders are those of common API conventions and authenticating proxies. Each costs
	// every hit a lookup. Any that a proxy adds to all requests, as a mesh does, must stay out.
	identityHeaders = strings.Fields(`X-Api-Key Api-Key Apikey X-Api-Token X-Auth-Token X-Access-Token X-Authorization
		X-Session-Id X-Session-Token X-User-Id Private-Token Ocp-Apim-Subscription-Key X-Goog-Api-Key X-Amz-Security-Token
		Remote-User X-Remote-User X-Forwarded-User X-Forwarded-Email X-Auth-Request-User X-Auth-Request-Email
		X-Amzn-Oidc-Identity X-Goog-Authenticated-User-Id X-Ms-Client-Principal Cf-Access-Jwt-Assertion
		X-Goog-Authenticated-User-Email X-Shopify-Access-Token Sw-Context-Token`)
	// ignoredCookies are set and read by analytics and advertising scripts in the browser.
	ignoredCookies = strings.Fields(`_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utm* __gads __gpi _fbp _fbc _hj* _pk_*
		_clck _clsk _uetsid _uetvid _ttp _tt_enable_cookie _pin_unauth _scid _ym_* __hstc __hssc __hssrc hubspotutk
		ajs_anonymous_id ajs_user_id AMCV_* AMCVS_* s_cc s_sq`)

	// The CRD has the same rules, unless it is older than the agent.
	headerName    = regexp.MustCompile(`^[a-zA-Z][-_a-zA-Z0-9]{0,63}$`)
	cookiePattern = regexp.MustCompile(`^[!#-)+-:<>-~]+\*?$`)

	// skippedByPipe matches the subroutines that a passed request runs and a piped one does not.
	skippedByPipe = regexp.MustCompile(`^vcl_(builtin_)?(pass|backend_fetch|backend_response|deliver)$`)
)

// libraryData is what the library's templates see.
type libraryData struct {
	Data
	Varnishd        Varnishd
	IdentityHeaders []string
	// IgnoredCookies is a regular expression for their names.
	IgnoredCookies string
	// RetryWindow is how long after the first attempt another may start, as a VCL duration.
	RetryWindow string
	// A pipe makes up for what older releases lack, unless it would skip rules of the user's.
	PipesDownloads, PipesEmptyPOSTs bool
}

// newLibraryData takes the outline of the user's own files.
func newLibraryData(data Data, o outline) (libraryData, error) {
	d := libraryData{Data: data, Varnishd: data.varnishd}

	for _, name := range slices.Concat(identityHeaders, data.caching.IdentityHeaders) {
		if !headerName.MatchString(name) {
			return d, fmt.Errorf("spec.caching.identityHeaders: %q is not a header's name", name)
		}
		if name = textproto.CanonicalMIMEHeaderKey(name); !slices.Contains(d.IdentityHeaders, name) {
			d.IdentityHeaders = append(d.IdentityHeaders, name)
		}
	}

	var cookies []string
	for _, pattern := range slices.Concat(ignoredCookies, data.caching.IgnoredCookies) {
		if !cookiePattern.MatchString(pattern) {
			return d, fmt.Errorf("spec.caching.ignoredCookies: %q is not a cookie's name, or the start of one before a *", pattern)
		}
		cookies = append(cookies, strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `[^=;]*`))
	}
	d.IgnoredCookies = strings.Join(cookies, "|")

	window := maxRetryWindow
	if timeout := d.Varnishd.FirstByteTimeout; timeout > 0 {
		window = min(window, timeout*9/10)
	}
	d.RetryWindow = fmt.Sprintf("%dms", window.Milliseconds())

	mayPipe := true
	for name := range o.symbols {
		mayPipe = mayPipe && !skippedByPipe.MatchString(name)
	}
	d.PipesDownloads = mayPipe && !d.Varnishd.AtLeast(7, 3)
	d.PipesEmptyPOSTs = mayPipe && !d.Varnishd.AtLeast(9, 0)
	return d, nil
}
