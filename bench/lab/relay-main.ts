// One relay process, which holds back all bytes in both directions. `relay.ts` starts it.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { now } from "./numbers.js";

/** The longest that the process sleeps without reading its sockets, in milliseconds. */
const SLICE = 0.1;

const { delay, ports }: { delay: number; ports: number[] } = JSON.parse(process.argv[2] ?? "");
const held: { due: number; pass(): void }[] = [];
const neverChanged = new Int32Array(new SharedArrayBuffer(4));

// Node's timers count whole milliseconds, and a busy loop would take a core from the contenders.
function passDue(): void {
  while (held[0] && held[0].due <= now()) held.shift()?.pass();
  if (!held[0]) return;
  Atomics.wait(neverChanged, 0, 0, Math.min(SLICE, held[0].due - now()));
  setImmediate(passDue);
}

function hold(pass: () => void): void {
  if (held.push({ due: now() + delay, pass }) === 1) setImmediate(passDue);
}

function forward(from: Socket, to: Socket): void {
  from.on("data", (bytes) => hold(() => to.write(bytes)));
  from.on("close", () => hold(() => to.end()));
  // A worker that is killed resets its connections, and "close" follows.
  from.on("error", () => {});
}

async function relay(port: number): Promise<number> {
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: "127.0.0.1", port, noDelay: true });
    forward(near, far);
    forward(far, near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

process.on("disconnect", () => process.exit());
process.send?.(await Promise.all(ports.map(relay)));
