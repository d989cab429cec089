package main

import (
	"cmp"
	"math"
	"slices"
)

// quantile returns the smallest of the values that a share q of them do not exceed.
func quantile[T cmp.Ordered](values []T, q float64) T {
	rank := int(math.Ceil(q * float64(len(values))))
	return slices.Sorted(slices.Values(values))[max(rank-1, 0)]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }

// jain is Jain's fairness index: 1 if all n shares are equal, and 1/n if one has everything.
func jain(shares []float64) float64 {
	var sum, squares float64
	for _, share := range shares {
		sum += share
		squares += share * share
	}
	return sum * sum / (float64(len(shares)) * squares)
}
