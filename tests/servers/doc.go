// Package servers holds only tests: the library against real Redis servers, Sentinels and clusters.
package servers
