package testenv

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"time"
)

// frame is one request or reply on its way through the proxy.
type frame struct {
	raw     []byte
	words   []string // its bulk strings, in order: a request's arguments
	arrived time.Time
}

// readFrame reads one RESP2 or RESP3 value.
func readFrame(r *bufio.Reader) (*frame, error) {
	f := new(frame)
	for values := 1; values > 0; values-- {
		line, err := r.ReadBytes('\n')
		if err != nil {
			return nil, err
		}
		f.raw = append(f.raw, line...)
		size, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
		if err != nil || size < 0 {
			continue // a simple value or a null
		}
		switch line[0] {
		case '*', '~', '>':
			values += size
		case '%':
			values += 2 * size
		case '$', '=', '!':
			body := make([]byte, size+len("\r\n"))
			if _, err := io.ReadFull(r, body); err != nil {
				return nil, err
			}
			f.raw = append(f.raw, body...)
			f.words = append(f.words, string(body[:size]))
		}
	}
	f.arrived = time.Now()
	return f, nil
}

// unprompted reports whether the server sent the frame of its own accord.
func (f *frame) unprompted(toSubscriber bool) bool {
	if toSubscriber {
		return Command("message", "pmessage", "smessage")(f.words)
	}
	return f.raw[0] == '>'
}

func (f *frame) isNoScript() bool { return bytes.HasPrefix(f.raw, []byte("-NOSCRIPT")) }
