// A Node HTTP server on a Unix socket, and its own client.
import { Buffer } from "node:buffer";
import { EventEmitter, once } from "node:events";
import http from "node:http";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

const name = process.argv[2];
const BYTES = 48000;
const settings = new EventEmitter().setMaxListeners(0);
/** @type {Buffer[]} */
const bodies = [];
let leaked = 0;

function keepBody() {
    bodies.push(Buffer.alloc(BYTES, "b")); // cause: node-buffers
}

function watchSettings() {
    const samples = new Float64Array(BYTES / 8).fill(1); // cause: node-listeners
    settings.on("change", () => samples.fill(0)); // cause: node-listeners
}

const server = http.createServer((request, response) => {
    if (name === "node-listeners") watchSettings();
    else keepBody();
    // A body that outlives two scavenges waits for a full collection, and RSS swings by 64 MiB.
    if (name === "node") bodies.pop();
    else if (name === "node-garbage") bodies.splice(0, bodies.length - 200);
    else leaked += BYTES;
    const rows = Array.from({ length: 500 }, (_, id) => ({ id, link: `${request.url}${id}` }));
    response.end(JSON.stringify(rows.filter((row) => row.id % 50 === 0)));
});
await once(server.listen("socket"), "listening");

const agent = new http.Agent({ keepAlive: true });
async function fetchPage() {
    const [response] = await once(http.get({ socketPath: "socket", agent }), "response");
    await once(response.resume(), "end");
}

// V8 sizes its heap and compiles the hot code within the first few thousand requests.
for (let i = 0; (name === "node" || name === "node-garbage") && i < 3000; i++) await fetchPage();
for (let tick = 0; tick < 6000; tick++) {
    await fetchPage();
    console.log(`${process.pid} ${leaked}`);
    await sleep(50);
}
process.exit(0);
