import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { createQueue } from "drizzle-jobs";
import { expect, onTestFinished, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { connect } from "../support/shop.js";

function message(type: string, body: string) {
  const head = Buffer.from(`${type}\0\0\0\0`);
  head.writeInt32BE(4 + body.length, 1);
  return Buffer.concat([head, Buffer.from(body)]);
}

// A real server does this only now and then, so a stand-in does it every time.
test("a backend that is terminated in the packet that greets the pool does not end the process", async () => {
  const greeting = [message("R", "\0\0\0\0"), message("Z", "I")];
  const fatal = message("E", "SFATAL\0C57P01\0Mterminating connection\0\0");
  const server = createServer((socket) => {
    socket
      .on("error", () => {})
      .once("data", () => socket.end(Buffer.concat([...greeting, fatal])));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const uncaught = [];
  const note = (error) => uncaught.push(error);
  process.on("uncaughtExceptionMonitor", note);
  onTestFinished(() => {
    process.off("uncaughtExceptionMonitor", note);
    server.close();
  });

  const db = connect(`postgres://app@127.0.0.1:${(server.address() as AddressInfo).port}/shop`);
  const queue = createQueue(schema);
  const worker = queue.worker(db, { logger: false }).handle(queue.define("greet"), () => {});
  await expect(worker.drain()).rejects.toMatchObject({ code: "DATABASE_ERROR" });
  expect(uncaught).toEqual([]);
});
