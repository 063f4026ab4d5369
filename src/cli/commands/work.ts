// The `work` command, which runs the config's worker as a process, with a graceful stop on a signal
// and optional health probes.

import type { Command } from "commander";
import { counted, span } from "../../admin/format.js";
import { timerDuration } from "../../options.js";
import type { JobEvent, Worker } from "../../types/worker.js";
import { type App, openApp } from "../app.js";
import { misuse } from "../errors.js";
import { host, port, timeSpan } from "../input/arguments.js";
import { resolveName } from "../input/filter.js";
import { note, onSignal, printable, progress } from "../output/terminal.js";
import { LOOPBACK, serve } from "../serve.js";

interface Flags {
  name?: string[];
  drain?: true;
  grace?: number;
  verbose?: true;
  healthPort?: number;
  healthHost: string;
}

export function addWork(program: Command): void {
  program
    .command("work")
    .description("run the config's worker until SIGTERM or Ctrl-C")
    .option("-n, --name <names...>", "only jobs of these names")
    .option("--drain", "run what is due, then exit")
    .option("--grace <duration>", "time for running jobs when it stops (default: 4s)", timeSpan)
    .option("--verbose", "log each job that completes")
    .option("--health-port <port>", "answer probes at /live and /ready", port)
    .option("--health-host <address>", "the address for probes", host, LOOPBACK)
    .action(async (flags: Flags, command: Command) => {
      // Refuse a bad --grace now. Otherwise it would fail only when the worker is told to stop.
      timerDuration("--grace", flags.grace ?? 0, 0);
      await work(await openApp(command, { logs: true }), flags);
    });
}

async function work({ worker, registry, answer }: App, flags: Flags): Promise<void> {
  if (typeof worker?.drain !== "function") {
    throw misuse(
      "`work` needs a `worker` in the config, with its handlers and not yet started:",
      "const worker = queue.worker(db).handle(sendReceipt, handler);",
      "export default { queue, db, worker };",
    );
  }
  if (flags.name) {
    const defined = [...registry.definitions.keys()];
    const given = flags.name.flatMap((text) => (defined.includes(text) ? text : text.split(",")));
    worker.only(given.map((text) => resolveName("job definition", text, defined)));
  }
  const { show, clear } = progress();
  const counts = { completed: 0, retrying: 0, failed: 0 };
  for (const event of ["completed", "retrying", "failed"] as const) {
    worker.on(event, () => {
      counts[event]++;
      if (flags.drain && !flags.verbose) show(summary(counts));
    });
  }
  if (flags.verbose) worker.on("completed", logCompleted);
  if (flags.healthPort !== undefined) await serveHealth(worker, flags.healthHost, flags.healthPort);

  const stopped = stopOnSignal(worker, flags.grace);
  if (flags.drain) {
    await Promise.race([worker.drain(), stopped]).finally(clear);
    // A drain that a signal cut short may resolve before its last jobs are released.
    await worker.stop({ grace: flags.grace });
  } else {
    await Promise.race([worker.start().then(() => note("Waiting for jobs.")), stopped]);
    await stopped;
  }
  answer(counts, () => [summary(counts)]);
}

/** Resolves once a signal has stopped the worker. A second signal stops it without waiting. */
function stopOnSignal(worker: Worker, grace: number | undefined): Promise<void> {
  let stopping = false;
  return new Promise((resolve) =>
    onSignal(() => {
      const { running } = worker.health();
      const wait = running > 0 && !stopping;
      note(wait ? `Stopping after ${counted(running, "running job")}.` : "Stopping.");
      resolve(worker.stop({ grace: stopping ? 0 : grace }));
      stopping = true;
    }),
  );
}

async function serveHealth(worker: Worker, address: string, at: number): Promise<void> {
  const url = await serve(address, at, (request, response) => {
    const health = worker.health();
    const passes = new Map([
      ["/live", health.alive],
      ["/ready", health.connected],
    ]).get(request.url?.split("?")[0] ?? "");
    if (passes === undefined) return void response.writeHead(404).end("Try /live or /ready.\n");
    response.writeHead(passes ? 200 : 503, { "content-type": "application/json" });
    response.end(JSON.stringify(health));
  });
  note(`Probes are answered at ${url}/live and ${url}/ready`);
}

function logCompleted({ id, name, duration }: JobEvent & { duration: number }): void {
  note(`Completed job ${id} (${printable(name)}) in ${span(duration)}.`);
}

function summary(counts: Record<"completed" | "retrying" | "failed", number>): string {
  const { completed, retrying, failed } = counts;
  const attempts = counted(retrying, "attempt");
  return `${counted(completed)} completed, ${failed} failed for good, ${attempts} to be retried.`;
}
