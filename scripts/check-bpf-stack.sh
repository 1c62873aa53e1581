#!/bin/sh
# Reads a BPF object's disassembly, and fails if a function uses more than 48 bytes of stack.
# The verifier rounds up to 16, and from 64 the kernel uses a per-CPU stack that preemption corrupts.
set -eu

awk -v limit=48 '
    function record_use(bytes) {
        if (bytes > max_bytes[name])
            max_bytes[name] = bytes
    }
    /^[0-9a-f]+ <.*>:$/ && $2 !~ /^<LBB/ { name = $2; max_bytes[name] = 0; functions++ }
    match($0, /r10 - [0-9]+/) { record_use(substr($0, RSTART + 6, RLENGTH - 6) + 0) }
    /r10 - 0x/ { print "cannot read hexadecimal offsets: " $0; failed = 1 }
    # An address on the stack is made by copying the frame pointer, then adding to the copy.
    $NF == "r10" && $(NF - 1) == "=" { copy[$(NF - 2)] = 1; next }
    NF >= 3 && $(NF - 1) == "+=" && copy[$(NF - 2)] { record_use(-$NF); copy[$(NF - 2)] = 0 }
    END {
        for (name in max_bytes)
            if (max_bytes[name] > limit) {
                print "BPF function " name " uses " max_bytes[name] " bytes of stack; the limit is " limit
                failed = 1
            }
        if (!functions) {
            print "no BPF function found in the disassembly"
            failed = 1
        }
        exit failed
    }' >&2
