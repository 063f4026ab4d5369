import { type ChildProcess, fork } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { sum } from "./numbers.js";
import type { Assignment, Message, Tally } from "./worker-main.js";

interface Child {
  process: ChildProcess;
  exited: Promise<unknown>;
  ready: boolean;
  started: number;
  tally?: Tally;
}

/** The worker processes of one run. */
export class Workers {
  readonly #children: Child[];
  readonly #changes = new EventEmitter();
  #failure: Error | undefined;

  constructor(assignments: Assignment[]) {
    this.#children = assignments.map((assignment) => this.#fork(assignment));
  }

  /** How many handlers have started, as of 10 ms ago at most. */
  get started(): number {
    return sum(this.#children.map((child) => child.started));
  }

  async ready(): Promise<void> {
    await this.#until(() => this.#children.every((child) => child.ready));
  }

  begin(): void {
    for (const child of this.#children) child.process.send("begin");
  }

  /** Resolves to false if `seconds` pass first. */
  async reach(jobs: number, seconds: number): Promise<boolean> {
    let late = false;
    const timer = setTimeout(() => {
      late = true;
      this.#changes.emit("change");
    }, seconds * 1000);
    await this.#until(() => late || this.started >= jobs).finally(() => clearTimeout(timer));
    return this.started >= jobs;
  }

  /** Ends the processes and gives what they saw. It throws if any job ran twice. */
  async finish(): Promise<Tally> {
    for (const child of this.#children) child.process.send("report");
    await this.#until(() => this.#children.every((child) => child.tally));
    await this.kill();

    const tallies = this.#children.flatMap((child) => child.tally ?? []);
    const ran = tallies.flatMap((tally) => tally.ran);
    const repeats = ran.length - new Set(ran).size;
    if (repeats > 0) throw new Error(`${repeats} of ${ran.length} handler calls repeated a job.`);
    return {
      ran,
      waits: tallies.flatMap((tally) => tally.waits),
      spans: tallies.flatMap((tally) => tally.spans),
      peakBytes: Math.max(...tallies.map((tally) => tally.peakBytes)),
    };
  }

  async kill(): Promise<void> {
    for (const child of this.#children) child.process.kill("SIGKILL");
    await Promise.all(this.#children.map((child) => child.exited));
  }

  async #until(condition: () => boolean): Promise<void> {
    while (!condition()) {
      if (this.#failure) throw this.#failure;
      await once(this.#changes, "change");
    }
  }

  #fork(assignment: Assignment): Child {
    const forked = fork(new URL("worker-main.ts", import.meta.url), [JSON.stringify(assignment)], {
      execPath: assignment.work.node,
      // Spares graphile-worker from composing a log line for each job.
      env: { ...process.env, NO_LOG_SUCCESS: "1" },
    });
    const exited = new Promise((resolve) => forked.on("exit", resolve));
    const child: Child = { process: forked, exited, ready: false, started: 0 };
    forked.on("message", (message: Message) => {
      if (message === "ready") child.ready = true;
      else if (typeof message === "number") child.started = message;
      else child.tally = message;
      this.#changes.emit("change");
    });
    const fail = (error: Error) => {
      this.#failure ??= error;
      this.#changes.emit("change");
    };
    forked.on("error", fail);
    forked.on("exit", (code, signal) => fail(new Error(`A worker ended with ${code ?? signal}.`)));
    return child;
  }
}
