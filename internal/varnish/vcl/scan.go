package vcl

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// token is a word, a string's content or a punctuation mark.
type token struct {
	text   string
	quoted bool
	// end is the offset in the file just past the token.
	end int
}

func (t token) is(text string) bool { return !t.quoted && t.text == text }

// tokenize calls visit with each token of VCL. It never fails: varnishd judges the syntax.
func tokenize(text string, visit func(token)) {
	// until returns the text between an opening mark at i and the closing mark, and the offset after it.
	until := func(i int, opening, closing string) (string, int) {
		inside, after, _ := strings.Cut(text[i+len(opening):], closing)
		return inside, len(text) - len(after)
	}
	for i := 0; i < len(text); {
		t, rest := token{quoted: true}, text[i:]
		switch {
		case rest[0] <= ' ':
			i++
			continue
		case rest[0] == '#', strings.HasPrefix(rest, "//"):
			_, i = until(i, "", "\n")
			continue
		case strings.HasPrefix(rest, "/*"):
			_, i = until(i, "/*", "*/")
			continue
		case strings.HasPrefix(rest, "C{"):
			_, i = until(i, "C{", "}C")
			continue
		case strings.HasPrefix(rest, `{"`):
			t.text, t.end = until(i, `{"`, `"}`)
		case strings.HasPrefix(rest, `"""`):
			t.text, t.end = until(i, `"""`, `"""`)
		case rest[0] == '"':
			t.text, t.end = until(i, `"`, `"`)
		default:
			n := 1
			for isWordByte(rest[0]) && n < len(rest) && isWordByte(rest[n]) {
				n++
			}
			t = token{text: rest[:n], end: i + n}
		}
		visit(t)
		i = t.end
	}
}

func isWordByte(c byte) bool {
	letter, digit := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z', '0' <= c && c <= '9'
	return letter || digit || c == '_' || c == '-' || c == '.'
}

// place is the offset just past a token.
type place struct {
	file *file
	end  int
}

// span is a stretch of a file.
type span struct {
	file       *file
	start, end int
}

// declaration is a backend block.
type declaration struct {
	name, host, port string
	portAt           place
}

// outline is what we need to know of a VCL.
type outline struct {
	declarations []declaration
	// symbols counts how often each name is declared, as anything.
	symbols map[string]int
	// passed holds the names that are a call's first argument, as in add_backend(name).
	passed map[string]bool
	// chosen holds the names that are assigned or compared, as in req.backend_hint = name.
	chosen map[string]bool
	// directors holds, for each word in an add_backend call, the directors that are called so.
	directors map[string][]string
	probes    bool
	// version is the end of the first "vcl 4.x;".
	version place
	// libraries lists the includes that name a file of the library.
	libraries []string
	// unclosed is true if a block has no end.
	unclosed bool
	// defaultBackend serves the requests for which the VCL picks none.
	defaultBackend string
	// included lists the files that the entrypoint reaches.
	included []*file
	// steps holds those of each subroutine, in the order in which they run.
	steps map[string][]step
	// fileReads holds the argument of each std.fileread and std.blobread.
	fileReads []span
}

// scanner outlines the files that an entrypoint reaches, in the order in which varnishd reads them.
type scanner struct {
	outline
	files map[string]*file
	// last holds the tokens before the current one, the nearest first.
	last      [3]token
	depth     int
	inBackend bool
	// sub is the subroutine that was opened last.
	sub string
	// director is the one whose add_backend call is being read.
	director string
	// parentheses holds, for each open one, where a file's name starts in it, or else 0.
	parentheses []int
}

func scan(files map[string]*file, entrypoint string) outline {
	s := &scanner{
		outline: outline{symbols: map[string]int{}, passed: map[string]bool{}, chosen: map[string]bool{}, steps: map[string][]step{}},
		files:   files,
	}
	s.directors = map[string][]string{}
	s.include(entrypoint)
	s.unclosed = s.depth > 0
	return s.outline
}

func (s *scanner) include(pattern string) {
	if pattern = fileName(pattern); InLibrary(pattern) {
		s.libraries = append(s.libraries, pattern)
	}
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		f := s.files[name]
		if match, _ := path.Match(pattern, name); match && !slices.Contains(s.included, f) {
			s.included = append(s.included, f)
			tokenize(f.text, func(t token) {
				before := s.last
				s.last = [3]token{t, before[0], before[1]}
				s.visit(f, t, before)
				s.visitStep(t, before)
				s.visitParenthesis(f, t, before)
				s.visitMember(t)
			})
		}
	}
}

// followsInclude allows for a flag before the file's name, as in include +glob "*.vcl".
func followsInclude(before [3]token) bool {
	withPlusFlag := before[2].is("include") && before[1].is("+")
	return before[0].is("include") || before[1].is("include") || withPlusFlag
}

func (s *scanner) visit(f *file, t token, before [3]token) {
	switch {
	case t.quoted && followsInclude(before):
		s.last = [3]token{}
		s.include(t.text)
	case t.quoted:
		if s.inBackend && s.depth == 1 && before[0].is("=") {
			d := &s.declarations[len(s.declarations)-1]
			if before[1].is(".host") {
				d.host = t.text
			} else if before[1].is(".port") {
				d.port, d.portAt = t.text, place{f, t.end}
			}
		}
	case t.text == "{":
		if s.depth++; s.depth == 1 && before[1].is("backend") {
			s.inBackend = true
			s.declarations = append(s.declarations, declaration{name: before[0].text})
		}
	case t.text == "}":
		s.depth--
		s.inBackend = s.inBackend && s.depth > 0
	case t.text == ";" && before[1].is("vcl") && s.version.file == nil:
		s.version = place{f, t.end}
	case t.text == ".probe", t.text == "probe" && s.depth == 0:
		s.probes = true
	case before[0].is("new"), s.depth == 0 && slices.ContainsFunc([]string{"backend", "sub", "acl", "probe", "import"}, before[0].is):
		s.symbols[t.text]++
		if before[0].is("backend") && (s.defaultBackend == "" || t.text == "default") {
			s.defaultBackend = t.text
		}
	case before[0].is("("):
		s.passed[t.text] = true
	case before[0].is("="):
		s.chosen[t.text] = true
	}
}

func (s *scanner) visitStep(t token, before [3]token) {
	next := step{conditional: s.depth > 1}
	switch {
	case s.depth == 0 && before[0].is("sub"):
		s.sub = t.text
		return
	case before[0].is("set") && t.is("req.backend_hint"):
		next.setsBackend = true
	case before[0].is("call"):
		next.calls = t.text
	case before[1].is("return") && before[0].is("(") && !t.is("synth") && !t.is("fail") && !t.is("purge"), before[0].is("return") && t.is(";"):
		next.leaves = true
	default:
		return
	}
	s.steps[s.sub] = append(s.steps[s.sub], next)
}

func (s *scanner) visitParenthesis(f *file, t token, before [3]token) {
	switch last := len(s.parentheses) - 1; {
	case t.is("(") && (strings.HasSuffix(before[0].text, ".fileread") || strings.HasSuffix(before[0].text, ".blobread")):
		s.parentheses = append(s.parentheses, t.end)
	case t.is("("):
		s.parentheses = append(s.parentheses, 0)
	case t.is(")") && last >= 0:
		if start := s.parentheses[last]; 0 < start && start < t.end {
			s.fileReads = append(s.fileReads, span{f, start, t.end - 1})
		}
		s.parentheses = s.parentheses[:last]
	}
}

func (s *scanner) visitMember(t token) {
	switch director, adds := strings.CutSuffix(t.text, ".add_backend"); {
	case t.quoted:
	case adds:
		s.director = director
	case t.is(";"):
		s.director = ""
	case s.director != "" && !slices.Contains(s.directors[t.text], s.director):
		s.directors[t.text] = append(s.directors[t.text], s.director)
	}
}
