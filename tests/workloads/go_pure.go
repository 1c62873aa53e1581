// A Go program without cgo. It prints "ready"; for each input line it retains 8 MiB and prints "done".
package main

import (
	"bufio"
	"bytes"
	"os"
)

var retained [][]byte

func main() {
	os.Stdout.WriteString("ready\n")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		retained = append(retained, bytes.Repeat([]byte{1}, 8<<20))
		os.Stdout.WriteString("done\n")
	}
}
