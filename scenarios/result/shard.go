package result

import "fmt"

// A Shard is one of Count parts of a sweep. Index counts from 1.
type Shard struct {
	Index int `json:"index"`
	Count int `json:"count"`
}

func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, s.Count) }
