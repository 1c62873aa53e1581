// For each line of input: leaks buffers from code in every tier, and prints the traceback of each.
import { Buffer } from "node:buffer";
import { EventEmitter } from "node:events";
import process from "node:process";
import readline from "node:readline";
import vm from "node:vm";

const BLOCK_BYTES = 70000;
const retained = [];
const tracebacks = [];
let scale = 1;

Error.stackTraceLimit = Infinity;
Error.prepareStackTrace = (error, frames) =>
    frames
        .filter((frame) => frame.getLineNumber() && !frame.isAsync())
        .map(
            (frame) =>
                `${frame.getFunctionName() || "<anonymous>"} ${frame.getFileName()}:${frame.getLineNumber()}`,
        )
        .join(" < ");

function recordTraceback(size, block, error) {
    if (size === BLOCK_BYTES) {
        retained.push(block);
        tracebacks.push(error.stack);
    }
    return size;
}

function leak(size) {
    return size === 0 ? 0 : recordTraceback(size, Buffer.alloc(size), new Error());
}

class Basket {
    constructor(size) {
        this.size = leak(size);
    }

    get größe() {
        return leak(this.size);
    }
}

const shop = {};
shop.inferred = function (size) {
    return leak(size) + 1;
};

function recurse(depth, size) {
    return depth === 0 ? leak(size) : recurse(depth - 1, size) + 1;
}

function* generate(size) {
    yield leak(size);
}

// Changing what was a constant deoptimizes the callers, which are on the stack.
function deoptimize(size, now) {
    if (now) {
        scale = 1.5;
        Basket.prototype.late = true;
    }
    return leak(size);
}

const callFromVm = vm.runInThisContext("(call, size) => {\r\n\r\n    return call(size) + 1; // ☃\r\n}", {
    filename: "elsewhere.js",
    lineOffset: 10,
});

function runIteration(size, late) {
    let sum = new Basket(size).größe + shop.inferred(size);
    sum += recurse(5, size) + generate(size).next().value;
    sum += Reflect.apply(deoptimize, null, [size, late]) * scale;
    return sum + [size].map((each) => leak(each))[0] + callFromVm(leak, size);
}

async function run() {
    for (let i = 0; i < 60000; i++) {
        runIteration(i % 2500 === 0 || i === 300 ? BLOCK_BYTES : i % 100 === 0 ? 100 : 0, i === 50000);
    }
    const emitter = new EventEmitter();
    emitter.on("order", function onOrder() {
        leak(BLOCK_BYTES);
    });
    emitter.emit("order");
    await null;
    leak(BLOCK_BYTES);
    await new Promise((resolve) => setTimeout(() => resolve(leak(BLOCK_BYTES)), 1));
}

readline.createInterface({ input: process.stdin }).on("line", async () => {
    await run();
    console.log(`${tracebacks.join("\n")}\ndone`);
});
// Promotes the live functions to the old generation, as in a long-running program.
globalThis.gc();
console.log("ready");
