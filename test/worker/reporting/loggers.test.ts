import { Writable } from "node:stream";
import pino from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import winston from "winston";
import { openShop } from "../../support/shop.js";

const MESSAGE = "100%s sure, %o";

async function failOnce(logger) {
  const { db, queue, worker } = await openShop();
  const job = queue.define("flaky", { maxAttempts: 1 });
  await job.enqueue(db);
  await worker({ logger })
    .handle(job, () => Promise.reject(new Error(MESSAGE)))
    .drain();
}

test.each([
  ["pino", "msg", (stream) => pino(stream)],
  [
    "winston",
    "message",
    (stream) => winston.createLogger({ transports: new winston.transports.Stream({ stream }) }),
  ],
])("%s gets the job's id and name, the stack, and the text as it is", async (_, key, make) => {
  const lines = [];
  const write = (chunk, _encoding, done) => done(void lines.push(JSON.parse(chunk)));
  await failOnce(make(new Writable({ write })));
  await expect
    .poll(() => lines)
    .toMatchObject([
      {
        id: 1,
        name: "flaky",
        error: { stack: expect.stringContaining("loggers.test.ts") },
        [key]: expect.stringContaining(MESSAGE),
      },
    ]);
});

test("so does the console", async () => {
  const { format } = await import("node:util");
  const printed = [];
  const spy = vi
    .spyOn(console, "error")
    .mockImplementation((...args) => printed.push(format(...args)));
  onTestFinished(() => spy.mockRestore());
  await failOnce(console);
  expect(printed).toEqual([
    expect.stringMatching(/100%s sure, %o.*id: 1.*flaky.*loggers\.test\.ts/s),
  ]);
});
