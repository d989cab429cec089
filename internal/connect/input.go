package connect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

// ErrInQuotes is what to say of a variable for which [InQuotes] is true.
var ErrInQuotes = errors.New("it is in quotes, which 'docker --env-file' and Windows' 'set' keep as part of the value: take them out")

// InQuotes reports whether text starts and ends with the same quotation mark.
func InQuotes(text string) bool {
	text = strings.TrimSpace(text)
	return len(text) >= 2 && strings.ContainsAny(text[:1], `"'`) && strings.HasSuffix(text, text[:1])
}

// readSmallFile keeps a wrong file, such as /dev/zero, from being read for ever. Its errors leave the path out: that
// may be a secret, given by mistake.
func readSmallFile(path string, most int64) ([]byte, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		content, err = io.ReadAll(io.LimitReader(file, most+1))
	}
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		err = unreadable.Err
	}
	switch {
	case err != nil && InQuotes(path):
		return nil, ErrInQuotes
	case err != nil:
		return nil, fmt.Errorf("cannot read the file: %w", err)
	case int64(len(content)) > most:
		return nil, fmt.Errorf("the file is too large, at over %d KB", most>>10)
	}
	return content, nil
}
