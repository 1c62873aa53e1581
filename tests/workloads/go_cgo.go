// A Go program that calls malloc through cgo while its goroutines' stacks grow and move. Each line from the
// test leaks 800 blocks of 100 bytes, and is answered with the sum of the depths reached.
package main

/*
#include <stdlib.h>
__attribute__((noinline)) void leak_in_c(void) {
	void *volatile block = malloc(50);
	free(block);
	block = malloc(100);
}
*/
import "C"

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
)

func recurse(depth int) int {
	if depth == 0 {
		C.leak_in_c()
		return 0
	}
	return recurse(depth-1) + 1
}

func main() {
	control := os.NewFile(100, "control")
	fmt.Fprintln(control, os.Getpid())
	for lines := bufio.NewScanner(control); lines.Scan(); {
		depths := make(chan int)
		for i := 0; i < 800; i++ {
			go func() { depths <- recurse(1000) }()
		}
		runtime.GC()
		sum := 0
		for i := 0; i < 800; i++ {
			sum += <-depths
		}
		fmt.Fprintln(control, sum)
	}
}
