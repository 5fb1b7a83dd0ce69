package servergroups

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func secretOf(username, password string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "admin"}, Data: map[string][]byte{"username": []byte(username), "password": []byte(password)}}
}

func TestFlawedCredentialsAreNamed(t *testing.T) {
	for _, test := range []struct{ username, password, want string }{
		{"root", "pâss word&", "<nil>"},
		{"", "password", "the key username of Secret admin is missing or empty"},
		{"\ufeffroot", "password", "username of Secret admin starts with a byte-order mark"},
		{"root", "password\r\n", "password of Secret admin starts or ends with a space or a line break"},
		{"root", "p\x00a\x00s\x00s\x00", "not plain UTF-8"},
		{"root", "p\xe2ssword", "not plain UTF-8"},
		{"ro:ot", "password", "has a space or one of"},
		{"root", "ééééé", "shorter than 6"},
	} {
		if _, err := parseCredentials(secretOf(test.username, test.password)); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%q and %q: got %v, want %s", test.username, test.password, err, test.want)
		}
	}
}

// What is accepted reaches the server as it stands in the Secret.
func FuzzCredentials(f *testing.F) {
	f.Add("root", "pass:word")
	f.Add("ro:ot", "password")
	f.Add("root", " password")
	f.Fuzz(func(t *testing.T, username, password string) {
		credentials, err := parseCredentials(secretOf(username, password))
		if err != nil {
			if failureOf(err).Reason != reasonBadAdminSecret {
				t.Errorf("%v has the reason %s", err, failureOf(err).Reason)
			}
			return
		}
		request := &http.Request{Header: http.Header{}}
		request.SetBasicAuth(credentials.Username, credentials.Password)
		if gotUsername, gotPassword, _ := request.BasicAuth(); gotUsername != username || gotPassword != password {
			t.Errorf("the server gets %q and %q", gotUsername, gotPassword)
		}
	})
}
