package invitation

import (
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

var sample = Invitation{Version: 1, Secret: make([]byte, secretSize), Membership: Membership{
	Gateways: []string{"gateway.example.com:15441"}, Roots: []tunnel.Root{{Pin: "sha256:" + strings.Repeat("ab", 32), Name: tunnel.ServerName}},
	Namespace: "shop", Workload: "db", Machine: "db-0",
}}

func wantError(t *testing.T, text, words string) {
	t.Helper()
	if _, err := Parse([]byte(text)); err == nil || !regexp.MustCompile(words).MatchString(err.Error()) {
		t.Fatalf("%q: got %v, want %q", text, err, words)
	}
}

// A released `meshcon invite` prints this line, so it never changes.
func TestAnInvitationOfVersion1IsRead(t *testing.T) {
	if got, err := ReadFile("testdata/version1"); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnInvitationIsReadAsPeopleSaveIt(t *testing.T) {
	line := sample.Line()
	wrapped := func(lineEnd string) string { return regexp.MustCompile(`.{15}`).ReplaceAllString(line, "${0}"+lineEnd) }
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(line + "\r\n")
		return text
	}
	for name, text := range map[string]string{
		"bare": line, "CRLF and blank lines": "\r\n" + line + " \r\n\r\n", "a byte order mark": "\ufeff" + line,
		"UTF-16 LE": utf16(unicode.LittleEndian), "UTF-16 BE": utf16(unicode.BigEndian),
		"quotes": `"` + line + `"`, "curly quotes": "“" + line + "”", "a code block": "```\n" + line + "\n```\n",
		"wrapped": wrapped("\n"), "wrapped and indented": wrapped("\r\n\t "), "wrapped for a shell": wrapped("\\\n"),
		"invisible breaks": wrapped("\u200b"), "a variable": "INVITATION='" + line + "'",
		"with the terminal around it": "$ meshcon invite shop/db --instance db-0\n" + line + "\nmeshcon: one machine can enrol as db-0\n$ ",
	} {
		if got, err := Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, sample) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEveryCutAndEverySlipIsNamed(t *testing.T) {
	line := sample.Line()
	body := strings.LastIndex(line, ".") + 1
	for i := range len(line) {
		if i > 0 {
			wantError(t, line[:i]+"\n", "is cut short")
			wantError(t, line[i:], "start is cut off")
		}
		if i >= body {
			wantError(t, line[:i]+line[i+1:], "cut short, by 1 of")
		}
		for _, slip := range "A0-!é" {
			if rune(line[i]) != slip {
				wantError(t, line[:i]+string(slip)+line[i+1:], "mistyped")
			}
		}
	}
}

func TestOtherMistakesAreNamed(t *testing.T) {
	newer, nameless := sample, sample
	newer.Version, nameless.Machine = 2, "../x"
	wantError(t, " \n", "empty")
	wantError(t, "Error from server (Forbidden)", "found no invitation")
	wantError(t, sample.Line()+"\n"+New(sample.Membership).Line(), "more than one")
	wantError(t, newer.Line(), "upgrade meshcon-agent")
	wantError(t, nameless.Line(), "lacks some of its parts")
}

func FuzzParse(f *testing.F) {
	line := sample.Line()
	for _, seed := range []string{line, line[:100], "\xff\xfe" + line, prefix + "1.A", prefix + "999999."} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		in, err := Parse(data)
		if err != nil {
			if strings.Contains(err.Error(), "eyJ") {
				t.Fatalf("the error quotes the invitation: %v", err)
			}
			return
		}
		if again, err := Parse([]byte(in.Line())); err != nil || !reflect.DeepEqual(again, in) {
			t.Fatalf("%+v came back as %+v, %v", in, again, err)
		}
	})
}
