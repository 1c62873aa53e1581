// Reads a timeout in milliseconds, waits for it in the network poller, and prints the delay in milliseconds.
// It imports C so that the process has an allocator to trace.
package main

import "C"

import (
	"fmt"
	"os"
	"time"
)

func main() {
	reader, writer, _ := os.Pipe()
	defer writer.Close()
	fmt.Println("ready")
	var timeout int64
	fmt.Scan(&timeout)
	start := time.Now()
	reader.SetReadDeadline(start.Add(time.Duration(timeout) * time.Millisecond))
	reader.Read(make([]byte, 1))
	fmt.Println(time.Since(start).Milliseconds() - timeout)
}
