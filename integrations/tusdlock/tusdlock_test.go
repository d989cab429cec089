package tusdlock_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tus/tusd/v2/pkg/filestore"
	"github.com/tus/tusd/v2/pkg/handler"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/tusdlock"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

const uploadID = "video"

// A site is the Redis server and the files that instances of tusd share. It has one upload, of ten bytes.
type site struct {
	filestore.FileStore
	t       *testing.T
	redis   *testenv.Server
	writers atomic.Int32
}

func newSite(t *testing.T) *site {
	s := &site{FileStore: filestore.New(t.TempDir()), t: t, redis: testenv.NewServer(t)}
	_, err := s.NewUpload(t.Context(), handler.FileInfo{ID: uploadID, Size: 10})
	must(t, err)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *site) GetUpload(ctx context.Context, id string) (handler.Upload, error) {
	if s.writers.Load() > 0 {
		s.t.Error("a request has the upload while another writes to it")
	}
	upload, err := s.FileStore.GetUpload(ctx, id)
	return slowUpload{upload, s}, err
}

// A slowUpload goes on for a while after its body has ended, as one that is stored far away does.
type slowUpload struct {
	handler.Upload
	site *site
}

func (u slowUpload) WriteChunk(ctx context.Context, offset int64, body io.Reader) (int64, error) {
	u.site.writers.Add(1)
	defer u.site.writers.Add(-1)
	defer time.Sleep(100 * time.Millisecond)
	return u.Upload.WriteChunk(ctx, offset, body)
}

func (s *site) newLocks() *holdfast.Client {
	locks, err := holdfast.New(s.redis.Client(), holdfast.WithRecovery(0))
	must(s.t, err)
	s.t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// startInstance returns the upload's address there. Only its lock can end a request that stalls.
func (s *site) startInstance(locks *holdfast.Client) string {
	composer := handler.NewStoreComposer()
	composer.UseCore(s)
	tusdlock.New(locks).UseIn(composer)
	uploads, err := handler.NewHandler(handler.Config{StoreComposer: composer, NetworkTimeout: time.Hour})
	must(s.t, err)
	server := httptest.NewServer(http.StripPrefix("/", uploads))
	s.t.Cleanup(server.Close)
	return server.URL + "/" + uploadID
}

// send returns the status and the offset of the response, or zero if there is none.
func (s *site) send(method, url, offset string, body io.Reader) (int, string) {
	request, err := http.NewRequestWithContext(s.t.Context(), method, url, body)
	if err != nil {
		return 0, ""
	}
	request.Header.Set("Tus-Resumable", "1.0.0")
	request.Header.Set("Content-Type", "application/offset+octet-stream")
	request.Header.Set("Upload-Offset", offset)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	return response.StatusCode, response.Header.Get("Upload-Offset")
}

func (s *site) stored() string {
	data, err := os.ReadFile(filepath.Join(s.Path, uploadID))
	must(s.t, err)
	return string(data)
}

// stall uploads half, and then hangs. The result waits for tusd to interrupt that request.
func (s *site) stall(url string) (awaitInterruption func()) {
	body, feed := io.Pipe()
	s.t.Cleanup(func() { _ = feed.Close() })
	status := make(chan int, 1)
	go func() {
		code, _ := s.send(http.MethodPatch, url, "0", body)
		status <- code
	}()
	_, err := io.WriteString(feed, "hello")
	must(s.t, err)
	for s.stored() != "hello" {
		time.Sleep(time.Millisecond)
	}
	return func() {
		select {
		case code := <-status:
			if code != handler.ErrUploadInterrupted.HTTPResponse.StatusCode {
				s.t.Errorf("the stalled request has the status %d", code)
			}
		case <-time.After(time.Minute):
			s.t.Fatal("the stalled request goes on")
		}
	}
}

func TestSecondInstanceResumesAStalledUpload(t *testing.T) {
	s := newSite(t)
	first, second := s.startInstance(s.newLocks()), s.startInstance(s.newLocks())
	awaitInterruption := s.stall(first)
	if status, offset := s.send(http.MethodHead, second, "", nil); status != http.StatusOK || offset != "5" {
		t.Fatalf("the status is %d, and the offset %q", status, offset)
	}
	status, _ := s.send(http.MethodPatch, second, "5", strings.NewReader("world"))
	if status != http.StatusNoContent || s.stored() != "helloworld" {
		t.Errorf("the status is %d, and the file has %q", status, s.stored())
	}
	awaitInterruption()
}

func TestUploadStopsWhenItsLockEnds(t *testing.T) {
	for name, end := range map[string]func(*site, *holdfast.Client) error{
		"lost":      func(s *site, _ *holdfast.Client) error { return s.newLocks().ForceRelease(s.t.Context(), uploadID) },
		"revoked":   func(s *site, _ *holdfast.Client) error { return s.newLocks().Revoke(s.t.Context(), uploadID) },
		"shut down": func(s *site, own *holdfast.Client) error { return own.Shutdown(s.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			locks := s.newLocks()
			awaitInterruption := s.stall(s.startInstance(locks))
			must(t, end(s, locks))
			awaitInterruption()
		})
	}
}

func TestLockTimesOutBehindAHolderThatStays(t *testing.T) {
	locks := newSite(t).newLocks()
	_, err := locks.Acquire(t.Context(), uploadID)
	must(t, err)
	lock, err := tusdlock.New(locks).NewLock(uploadID)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := lock.Lock(ctx, func() {}); !errors.Is(err, handler.ErrLockTimeout) {
		t.Errorf("Lock gives %v", err)
	}
	if err := lock.Unlock(); !errors.Is(err, holdfast.ErrInvalid) {
		t.Errorf("Unlock gives %v", err)
	}
}
