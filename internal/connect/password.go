package connect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"sync"

	"github.com/redis/go-redis/v9"
)

const (
	passwordFileFlag = "--password-file"
	// PasswordFileVariable names the file if the flag does not.
	PasswordFileVariable = "HOLDFAST_PASSWORD_FILE"

	maxPasswordBytes = 64 << 10
)

// PasswordFile is the value of --password-file. Unlike a string, it tells an
// empty argument from none.
type PasswordFile struct {
	path  string
	Given bool
}

// Set takes the flag's argument.
func (f *PasswordFile) Set(path string) error {
	*f = PasswordFile{path, true}
	return nil
}

func (f *PasswordFile) String() string { return f.path }

// Type is the argument's name in help.
func (*PasswordFile) Type() string { return "file" }

// addPassword puts the password from the file, if there is one, into urls,
// which came from urlSource. A flag overrides the environment. It returns the
// URLs that have that password.
func (c *Config) addPassword(urls []*url.URL, urlSource string) (fromFile []*url.URL, _ error) {
	path, source := c.PasswordFile.path, passwordFileFlag
	if !c.PasswordFile.Given {
		path, source = os.Getenv(PasswordFileVariable), PasswordFileVariable
	}
	if !c.PasswordFile.Given && path == "" && c.Password == nil {
		return nil, nil
	}
	for _, u := range urls {
		if own, _ := u.User.Password(); own != "" {
			if c.PasswordFile.Given == (urlSource == redisFlag) {
				return nil, invalidf("%s cannot be used with the password in %s: give only one", source, urlSource)
			} else if urlSource == redisFlag {
				continue
			}
		}
		if c.Password == nil {
			var err error
			if c.Password, err = readPassword(path); err != nil {
				return nil, invalidf("%s: %v", source, err)
			}
			if isRegular(path) {
				c.rotating = &rotatingPassword{path: path, latest: c.Password}
			}
		}
		u.User = url.UserPassword(u.User.Username(), string(c.Password))
		fromFile = append(fromFile, u)
	}
	return fromFile, nil
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// A rotatingPassword is in a file that can be read again, unlike a pipe.
type rotatingPassword struct {
	path string

	mu     sync.Mutex
	latest []byte
}

// read keeps to the latest password while the file is missing or empty, as it is in the middle of a rewrite.
func (p *rotatingPassword) read() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if password, err := readPassword(p.path); err == nil {
		p.latest = password
	}
	return string(p.latest)
}

// credentials is asked by go-redis for each new connection.
func (p *rotatingPassword) credentials(user string) func() (string, string) {
	return func() (string, string) { return user, p.read() }
}

// serveFailover has the Sentinels given the latest password, and the primary too unless it has its own.
func (p *rotatingPassword) serveFailover(opts *redis.FailoverOptions, u *url.URL) {
	if u.Query().Get("password") == "" {
		opts.CredentialsProvider = p.credentials(opts.Username)
	}
	// go-redis has only a fixed password for Sentinels, but calls OnConnect for them as for the primary.
	// It would send the client's name before that, which a Sentinel refuses without the password.
	user, clientName := opts.SentinelUsername, opts.ClientName
	opts.SentinelUsername, opts.SentinelPassword, opts.ClientName = "", "", ""
	opts.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
		err := conn.Process(ctx, hello)
		switch {
		case redis.IsAuthError(err), hello.Val()["mode"] == "sentinel":
			return conn.Hello(ctx, cmp.Or(opts.Protocol, 3), user, p.read(), clientName).Err()
		case clientName != "":
			return conn.ClientSetName(ctx, clientName).Err()
		}
		return nil
	}
}

func readPassword(path string) ([]byte, error) {
	password, err := readSmallFile(path, maxPasswordBytes)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(password, []byte("\xff\xfe")) || bytes.HasPrefix(password, []byte("\xfe\xff")) {
		return nil, errors.New("the file is in UTF-16: save it as UTF-8")
	}
	password = bytes.TrimPrefix(password, []byte("\ufeff"))
	password = bytes.TrimSuffix(password, []byte("\n"))
	password = bytes.TrimSuffix(password, []byte("\r"))
	if len(password) == 0 {
		return nil, errors.New("the file is empty")
	}
	return password, nil
}
