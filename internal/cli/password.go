package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"regexp"
)

const (
	passwordFileFlag     = "--password-file"
	passwordFileVariable = "HOLDFAST_PASSWORD_FILE"

	// maxPasswordBytes keeps a wrong file, such as /dev/zero, from being read for ever.
	maxPasswordBytes = 64 << 10
)

// passwordFile is the value of --password-file. Unlike a string, it tells an
// empty argument from none.
type passwordFile struct {
	path  string
	given bool
}

func (f *passwordFile) Set(path string) error {
	*f = passwordFile{path, true}
	return nil
}

func (f *passwordFile) String() string { return f.path }

func (*passwordFile) Type() string { return "file" }

// addPassword puts the password from the file, if there is one, into urls,
// which came from urlSource. A flag overrides the environment.
func (c *connection) addPassword(urls []*url.URL, urlSource string) error {
	path, source := c.passwordFile.path, passwordFileFlag
	if !c.passwordFile.given {
		path, source = os.Getenv(passwordFileVariable), passwordFileVariable
	}
	if !c.passwordFile.given && path == "" && c.Password == nil {
		return nil
	}
	for _, u := range urls {
		if own, _ := u.User.Password(); own != "" {
			if c.passwordFile.given == (urlSource == redisFlag) {
				return usagef("%s cannot be used with the password in %s: give only one", source, urlSource)
			} else if urlSource == redisFlag {
				continue
			}
		}
		if c.Password == nil {
			var err error
			if c.Password, err = readPassword(path); err != nil {
				return usagef("%s: %w", source, err)
			}
		}
		u.User = url.UserPassword(u.User.Username(), string(c.Password))
	}
	return nil
}

// readPassword's errors leave the path out: it may be the password itself, given by mistake.
func readPassword(path string) ([]byte, error) {
	var password []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		password, err = io.ReadAll(io.LimitReader(file, maxPasswordBytes+1))
	}
	var unreadable *fs.PathError
	if errors.As(err, &unreadable) {
		err = unreadable.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the file: %w", err)
	} else if len(password) > maxPasswordBytes {
		return nil, errors.New("the file is too large to be a password")
	}
	if password = bytes.TrimSuffix(password, []byte("\n")); len(password) == 0 {
		return nil, errors.New("the file is empty")
	}
	return password, nil
}

var (
	// A message may quote a URL, such as one typed in the wrong place.
	urlCredentials = regexp.MustCompile(`://(?:[^\s/:]*:[^"]*|\S*)@`)
	queryPassword  = regexp.MustCompile(`password=[^\s&"]*`)
	// A server that lacks a command repeats its arguments, those of AUTH too.
	echoedArguments = regexp.MustCompile(`(?s), with args beginning with:.*`)
)

func withoutPasswords(text string) string {
	text = urlCredentials.ReplaceAllString(text, "://***@")
	text = queryPassword.ReplaceAllString(text, "password=***")
	return echoedArguments.ReplaceAllString(text, "")
}
