// The handler that runs generated programs, written as an app would write it.
import { setTimeout as sleep } from "node:timers/promises";
import type { Job, Worker } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import type { Tx } from "../../soak/workload.js";
import { child, deliver, handleOtherJobs, messageNamed, type Payload, programJob } from "./jobs.js";
import { abandonsParts, type Node, type NodeOf, SHARED_MESSAGES, stepAfter } from "./program.js";
import {
  type Db,
  type Event,
  type Origin,
  type Outcome,
  stamp,
  throughOutages,
  write,
} from "./records.js";
import { branchKey, branchValue, chunksOf, errorText, stepError, stepValue } from "./values.js";

/**
 * A place in a program. "after" follows the effect of a step, the chunks of a stream, or the end of a branch
 * of `job.race`. After the root comes the restart.
 */
export interface Point {
  node: number;
  phase: "before" | "after";
}

/** How a test interrupts one job. */
export interface Hooks {
  /** The handler has come to a step's callback, a pause, a restart, a wait or a race. The last two do not await this. */
  at?(point: Point): Promise<void> | undefined;
  /** The handler is at a node from which an error would end it. This may throw a `Glitch`. */
  mayThrow?(node: number): void;
}

/** An error outside any step, which no `catch` of a program handles. */
export class Glitch extends Error {
  override name = "Glitch";
}

export function handlePrograms(worker: Worker<Tx>, db: Db, hooksFor?: (job: Job) => Hooks): void {
  worker.handle(programJob, (job) => new Run(job, db, hooksFor?.(job) ?? {}).handle());
  handleOtherJobs(worker);
}

type ProgramJob = Job<Payload, string, Tx>;

/** Where in its program a node is running. */
interface Place {
  job: ProgramJob;
  /** The rounds of the loops around it, which make its name unique. */
  rounds: string;
  within: Origin["within"];
  /** True if an error from here is sure to end the handler, or to come from a branch that has lost. */
  throwsThrough: boolean;
}

/** One call of the handler. */
class Run {
  readonly #job: ProgramJob;
  readonly #db: Db;
  readonly #hooks: Hooks;
  readonly #lap: number;
  readonly #seen: Outcome[] = [];
  readonly #winners = new Map<string, string>();
  #actedOn = 0;

  constructor(job: ProgramJob, db: Db, hooks: Hooks) {
    this.#job = job;
    this.#db = db;
    this.#hooks = hooks;
    this.#lap = job.payload.past?.length ?? 0;
  }

  async handle(): Promise<string> {
    const job = this.#job;
    const { root, laps, completes } = job.payload.program;
    try {
      await this.#run(root, { job, rounds: "", within: [], throwsThrough: true });
    } catch (thrown) {
      // An await here would give other branches time for a call, which makes the error final.
      void this.#record({
        kind: "threw",
        lap: this.#lap,
        attempt: job.attempt,
        seen: [...this.#seen],
        text: errorText(thrown),
        actedOn: this.#actedOn,
      });
      throw thrown;
    }
    if (this.#lap + 1 < laps) {
      const past = [...(job.payload.past ?? []), [...this.#seen]];
      await this.#hooks.at?.({ node: root.id, phase: "after" });
      return job.restart({ ...job.payload, past });
    }
    const result = JSON.stringify(this.#seen);
    return completes ? job.complete(() => result) : result;
  }

  #record(event: Event, step?: string, stamped = stamp()): Promise<number> {
    return throughOutages(() => write(this.#db, this.#job.id, { ...event, ...stamped }, step));
  }

  /** It is not async, so that a combinator can get the very promise of a chained call. */
  #run(node: Node, place: Place): Promise<unknown> {
    try {
      if (place.throwsThrough) this.#hooks.mayThrow?.(node.id);
    } catch (glitch) {
      return Promise.reject(glitch);
    }
    const name = `${node.id}${place.rounds}`;
    switch (node.kind) {
      case "step":
        return node.tries > 1
          ? this.#stepWithTries(node, place, name)
          : this.#step(node, place, name);
      case "sleep":
        return this.#wait(node, place, name, () => place.job.sleep(name, node.ms));
      case "receive":
        return this.#receive(node, place, name);
      case "children":
        return this.#children(node, place, name);
      case "pause":
        return this.#pause(node, place);
      case "sequence":
        return this.#sequence(node, place);
      case "try":
        return this.#try(node, place);
      case "all":
      case "allSettled":
        return (Promise[node.kind] as typeof Promise.all).call(Promise, this.#start(node, place));
      case "race":
      case "any":
        return this.#nativeRace(node, place, name);
      case "job.race":
        return this.#jobRace(node, place, name);
    }
  }

  /** Makes a call on `job`, and adds its outcome to what the handler has seen. */
  #call(
    node: Node,
    { within }: Place,
    label: string,
    make: (origin: Origin) => Promise<unknown>,
  ): Promise<unknown> {
    const got = (value: unknown): unknown => {
      this.#seen.push({ node: node.id, label, ok: true, text: JSON.stringify(value ?? null) });
      return value;
    };
    const threw = (thrown: unknown): never => {
      this.#seen.push({ node: node.id, label, ok: false, text: errorText(thrown) });
      throw thrown;
    };
    const helper = async (answer: Promise<unknown>): Promise<unknown> => {
      try {
        return got(await answer);
      } catch (thrown) {
        return threw(thrown);
      }
    };
    this.#actedOn = this.#seen.length;
    const answer = make({ lap: this.#lap, node: node.id, label, seen: [...this.#seen], within });
    return "chained" in node && node.chained ? answer.then(got, threw) : helper(answer);
  }

  #wait(node: Node, place: Place, name: string, make: (origin: Origin) => Promise<unknown>) {
    void this.#hooks.at?.({ node: node.id, phase: "before" });
    return this.#call(node, place, name, make);
  }

  #step(node: NodeOf<"step">, place: Place, name: string, label = name): Promise<unknown> {
    const { job, within, rounds } = place;
    const { chunks, retries } = node;
    const lap = this.#lap;
    return this.#call(node, place, label, (origin) => {
      /** Has the effect, and gives the execution's id with the function that ends it. */
      const begin = async (tx?: Tx, ownAttempt?: number) => {
        const stamped = stamp();
        const late = within.some(({ race, key }) => (this.#winners.get(race) ?? key) !== key);
        const event: Event = { ...origin, kind: "step", attempt: job.attempt, ownAttempt, late };
        await this.#hooks.at?.({ node: node.id, phase: "before" });
        const nth = await (tx
          ? write(tx, job.id, { ...event, ...stamped }, `${lap}/${name}`)
          : this.#record(event, `${lap}/${name}`, stamped));
        if (tx && node.sends)
          await deliver(tx, job.id, [{ message: this.#echo(node.sends, rounds), n: 0 }]);
        const end = async (): Promise<unknown> => {
          await this.#hooks.at?.({ node: node.id, phase: "after" });
          if (nth < node.fails) throw stepError(label, tx ? "a transaction" : stamped.id);
          return stepValue(stamped.id);
        };
        return { id: stamped.id, end };
      };
      const work = async (tx?: Tx, ownAttempt?: number) => (await begin(tx, ownAttempt)).end();
      // The effect comes before the first chunk is asked for, as a request to a model does.
      const source = async ({ attempt }: { attempt: number }) => {
        const { id, end } = await begin(undefined, attempt);
        return trickle(chunksOf(id, lap, chunks ?? 0), end);
      };

      if (chunks !== undefined) return job.stream(name, source, retries);
      if (retries) return job.step(name, ({ attempt }) => work(undefined, attempt), retries);
      return node.transaction
        ? job.step(name, (tx) => work(tx), { transaction: true })
        : job.step(name, () => work());
    });
  }

  async #stepWithTries(node: NodeOf<"step">, place: Place, name: string): Promise<unknown> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.#step(node, place, name, `${name}#${tries}`);
      } catch (thrown) {
        if (tries === node.tries) throw thrown;
      }
    }
  }

  #receive(node: NodeOf<"receive">, place: Place, name: string): Promise<unknown> {
    const isShared = SHARED_MESSAGES.includes(node.message);
    const message = messageNamed(isShared ? node.message : this.#echo(node.message, place.rounds));
    const options = { timeout: node.timeout, ...(node.match && { match: node.match }) };
    return this.#wait(node, place, name, () => place.job.receive(name, message, options));
  }

  /** Each echo has a message of its own, so that one which a lost branch has left ends no other. */
  #echo(message: string, rounds: string): string {
    return `${message}${rounds}-${this.#lap}`;
  }

  #children(node: NodeOf<"children">, place: Place, name: string): Promise<unknown> {
    const { job } = place;
    const options = { delay: node.delay };
    return this.#wait(node, place, name, (origin) => {
      const payloads = node.fail.map((fails, place) => ({
        ...origin,
        caller: job.id,
        place,
        fails,
      }));
      return node.many
        ? job.callMany(name, child, payloads, options)
        : job.call(name, child, payloads[0], options);
    });
  }

  async #pause(node: NodeOf<"pause">, { job }: Place): Promise<void> {
    await this.#hooks.at?.({ node: node.id, phase: "before" });
    if (node.on === "timer") await sleep(Math.random() * node.ms);
    else if (node.on === "progress") await job.progress(node.id);
    else {
      // A replay waits only three seconds for the winner of a race, and a read may queue behind records for longer.
      const read = throughOutages(() => this.#db.execute(sql`select 1`));
      await Promise.race([read, sleep(1_000, undefined, { ref: false })]);
    }
  }

  async #sequence(node: NodeOf<"sequence">, place: Place): Promise<void> {
    for (let round = 0; round < node.rounds; round++) {
      const rounds = node.rounds > 1 ? `${place.rounds}.${round}` : place.rounds;
      for (const part of node.parts) await this.#run(part, { ...place, rounds });
    }
  }

  async #try({ parts: [body, rescue], compensates }: NodeOf<"try">, place: Place): Promise<void> {
    try {
      await this.#run(body, place);
    } catch (thrown) {
      if ((thrown as Error).name === "Glitch") throw thrown;
      await this.#run(rescue, place);
      if (compensates) throw thrown;
    }
  }

  #start(node: Node & { parts: Node[] }, place: Place): Promise<unknown>[] {
    const throwsThrough = place.throwsThrough && node.kind === "all" && !abandonsParts(node);
    return node.parts.map((part) => this.#run(part, { ...place, throwsThrough }));
  }

  /** The step that follows has the winner in its name, as with "ship" and "refund". */
  async #nativeRace(node: Node & { parts: Node[] }, place: Place, name: string): Promise<void> {
    const racers = this.#start(node, place).map((racer, winner) => racer.then(() => winner));
    const follow = (winner: unknown): Promise<unknown> =>
      this.#step(stepAfter(node), place, `${name}>${winner}`);
    let winner: number;
    try {
      winner = await (node.kind === "race" ? Promise.race(racers) : Promise.any(racers));
    } catch (thrown) {
      await follow(`error ${(thrown as { code?: string }).code}`);
      // Of an AggregateError, which is new in each run, the oracle could not tell where it came from.
      throw thrown instanceof AggregateError ? thrown.errors[0] : thrown;
    }
    await follow(winner);
  }

  async #jobRace(node: NodeOf<"job.race">, place: Place, name: string): Promise<void> {
    const ended = new Set<string>();
    const branches = node.parts.map((part, index) => {
      const key = branchKey(index);
      const within = [...place.within, { race: name, key }];
      const branch = async (job: ProgramJob): Promise<object> => {
        await this.#run(part, { ...place, job, within });
        ended.add(key);
        void this.#hooks.at?.({ node: node.id, phase: "after" });
        return branchValue(key);
      };
      return [key, branch] as const;
    });
    const race = () => place.job.race(name, Object.fromEntries(branches));
    const { winner } = (await this.#wait(node, place, name, race)) as { winner: string };
    this.#winners.set(name, winner);
    // The winner has set this variable after its last await, which need not have been a step.
    if (!ended.has(winner))
      this.#seen.push({
        node: node.id,
        label: name,
        ok: false,
        text: "that its winner had not ended",
      });
  }
}

/** The pauses spread the chunks over several writes. */
async function* trickle(chunks: unknown[], end: () => Promise<unknown>) {
  for (const chunk of chunks) {
    yield chunk;
    await sleep(Math.random() * 15);
  }
  await end();
}
