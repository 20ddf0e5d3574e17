package main

import (
	"encoding/json"
	"os"
	"sync"
	"time"
)

// task keeps the same account, and prints the same stages, as ../reconcile/task.rs.
type task struct {
	sync.Mutex
	work                  string
	count, runs, finished int
	visits                map[string]int
	waitsMs               []float64
}

func newTask(work string, count int) *task {
	return &task{work: work, count: count, visits: map[string]int{}, waitsMs: []float64{}}
}

func (t *task) countRun(name string, isLast bool, sentAt int64) {
	var waitedMs float64
	if sentAt > 0 {
		waitedMs = float64(time.Now().UnixMicro()-sentAt) / 1e3
	}
	t.Lock()
	defer t.Unlock()
	if t.runs++; t.runs == 1 {
		t.say("started")
	}
	if t.work != "timers" && t.runs == t.count {
		t.say("warm")
	}
	if !isLast {
		return
	}
	t.visits[name]++
	visits, needed := t.visits[name], 1
	if t.work == "timers" {
		needed = 3
	}
	if visits == 1 && sentAt > 0 {
		t.waitsMs = append(t.waitsMs, waitedMs)
	}
	if visits == 1 && t.work == "timers" && len(t.visits) == t.count {
		t.say("warm")
	}
	if visits == needed {
		if t.finished++; t.finished == t.count {
			t.say("done")
		}
	}
}

func (t *task) say(stage string) {
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{"stage": stage, "runs": t.runs, "waitsMs": t.waitsMs}))
}
