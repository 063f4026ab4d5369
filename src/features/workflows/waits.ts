// One run's open waits. Each is stored when it is first reached. Then a loop looks at the job's row,
// and ends the wait whose news came first, as a step. When there is no news and no step is running, it
// parks the job. The waits' promises then never settle, so no `catch` or `finally` of the handler runs.

import { sleep } from "../../db/deadline.js";
import { isOutage } from "../../db/query-error.js";
import { MINUTE } from "../../duration.js";
import { JobsError } from "../../errors.js";
import type { Parked } from "../../schema/types.js";
import { calledFrom } from "../../worker/called-from.js";
import { quietRejection } from "../../worker/handler-job.js";
import { failedWith, type HeldJob } from "../../worker/held-job.js";
import { Loop } from "../../worker/loop.js";
import type { Running } from "../../worker/seams.js";
import type { Journal, Opening } from "./journal.js";
import { look, type Sight } from "./look.js";
import type { Note } from "./notes.js";
import { NEVER, parkOn, unpark } from "./parking.js";
import { StepPromise, Uses } from "./step-promise.js";
import type { Turn } from "./turns.js";
import type { Request } from "./wait.js";

/** How long a handler that may have other work in hand gets to show it, in milliseconds. */
const LINGER = 25;
/** The part of its timeout after which a handler that lingers is parked, so as to spend no attempt. */
const LINGER_UNTIL = 0.75;

interface Open {
  request: Request;
  opened: Opening;
  /** True once it is in the job's row, unless an earlier run has ended it. */
  isStored: boolean;
  uses: Uses;
  /** How many steps the handler had got when it last asked for this one. */
  askedAfter: number;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export class Waits {
  readonly #journal: Journal;
  readonly #running: Running;
  /** Those that have given the handler no answer yet, in the order in which it asked. */
  readonly #open = new Set<Open>();
  readonly #loop: Loop;
  #parkedOn: Open[] = [];

  constructor(journal: Journal) {
    this.#journal = journal;
    this.#running = journal.running;
    this.#loop = new Loop(
      () => this.#round(),
      (error) => this.#abandon(error),
    );
    this.#running.onEnd(() => {
      void this.#loop.stop();
      if ([...this.#open].some(({ uses }) => uses.wanted)) this.#running.unwind?.();
    });
  }

  add(request: Request): Promise<unknown> {
    const running = this.#running;
    const { kind } = request.opening;
    const refused = this.#misplaced(kind) ?? this.#journal.enter(kind, request.name);
    if (refused) return refused;
    const late = running.tooLate(kind);
    if (late && !running.signal.aborted) return quietRejection(late);

    const uses = new Uses();
    const result = new Promise((resolve, reject) => {
      const { opening: opened } = request;
      const wait: Open = { request, opened, isStored: false, uses, askedAfter: 0, resolve, reject };
      this.#open.add(wait);
      uses.onUse = () => this.#used(wait);
      // In a run that was interrupted it never settles, so that no `catch` takes that for its answer.
      if (!late) running.track(this.#begin(wait).catch((error) => this.#fail(wait, error)));
    });
    return StepPromise.of(result, uses);
  }

  /** The handler has awaited it, or chained something to it. */
  #used(wait: Open): void {
    if (!this.#open.has(wait)) return;
    const running = this.#running;
    wait.askedAfter = this.#journal.turns.count;
    this.#loop.wake();
    if (running.stage === "parked") {
      // Nothing else would wake the job for this one.
      if (!this.#parkedOn.includes(wait)) void running.stir();
      return;
    }
    void this.#misplaced(wait.request.opening.kind);
    if (running.job.endedAt !== undefined) running.unwind?.();
  }

  #misplaced(kind: string): Promise<never> | undefined {
    const running = this.#running;
    const refuse = (outer: string, advice = `, before ${outer}`): Promise<never> => {
      const message = `job.${kind}() cannot wait inside ${outer}. Await it in the handler itself${advice}.`;
      return running.refuse(new JobsError("INVALID_STEP", message));
    };
    // The stack tells these from another branch of the handler that runs at the same time.
    if (this.#journal.working > 0 && calledFrom("awaitJobStep")) return refuse("job.step()");
    if (running.stage === "completing" && calledFrom("awaitJobCompletion"))
      return refuse("job.complete()");
    return running.calledByMiddleware ? refuse("a middleware", "") : undefined;
  }

  async #begin(wait: Open): Promise<void> {
    const journal = this.#journal;
    const { name, opening, open } = wait.request;
    const { step, wait: stored } = await journal.recorded(name, opening.kind);
    if (stored && stored.job !== opening.job)
      throw journal.changed(name, `a call of "${stored.job}"`, `one of "${opening.job}"`);

    wait.opened = stored ?? opening;
    if (step) return this.#deliver(wait, journal.turns.take(step.order ?? 0), step.value);
    if (!stored && open) wait.opened = await open();
    else if (!stored) await this.#store(journal.opened(name, opening));
    wait.isStored = true;
    this.#loop.wake();
  }

  /** On PGlite the note would join a step's open transaction, and be lost if that rolls back. */
  async #store(note: Note): Promise<void> {
    while (this.#running.blockingTx) {
      await sleep(LINGER);
      this.#running.signal.throwIfAborted();
    }
    await this.#journal.store(note);
  }

  /** Gives the milliseconds until it should look again, if nothing else will call for that. */
  async #round(): Promise<number | undefined> {
    const running = this.#running;
    const { host, job } = running;
    const waits = this.#wanted();
    if (waits.length === 0) return undefined;
    if (running.stage !== "running" || running.blockingTx) return LINGER;

    const parked = wakesOn(waits);
    const names = waits.map(({ request }) => request.name);
    const sight = await look(running, { id: job.id, names, ...parked });
    await this.#journal.turns.idle();
    if (!sight) return host.pollInterval;
    const now = this.#wanted();
    const same = now.length === waits.length && now.every((wait, at) => wait === waits[at]);
    if (!same || running.stage !== "running") return 0;

    // Of two that want one message, the older may have lost a race that we could not see.
    const [first] = waits
      .toSorted((a, b) => b.askedAfter - a.askedAfter)
      .flatMap((wait) => {
        const ending = wait.request.ending(sight);
        return ending ? { wait, ...ending } : [];
      })
      .sort((a, b) => a.at - b.at);
    if (!first) return this.#park(waits, parked, sight);
    await running.track(this.#finish(first.wait, first.how));
    return 0;
  }

  #wanted(): Open[] {
    return [...this.#open].filter(({ isStored, uses }) => isStored && uses.wanted);
  }

  async #finish(wait: Open, how: NonNullable<ReturnType<Request["ending"]>>["how"]): Promise<void> {
    const found = how(wait.opened);
    // With no pause here, no step can get in ahead of a wait that takes a message.
    const ending = found instanceof Promise ? await found : found;
    if (!ending) return;
    const { note, turn } = this.#journal.ended(wait.request.name, ending);
    await this.#store(note).catch((error) => {
      turn.drop();
      throw error;
    });
    await this.#deliver(wait, turn, ending.json && JSON.parse(ending.json));
  }

  async #deliver(wait: Open, turn: Turn, value: unknown): Promise<void> {
    let settle: () => void;
    try {
      const result = await wait.request.read(value, wait.opened);
      settle = () => wait.resolve(result);
    } catch (error) {
      if (isOutage(error)) {
        turn.drop();
        throw error;
      }
      // Every later attempt would get the same.
      if (error instanceof JobsError && error.code !== "DATABASE_ERROR")
        this.#running.permanent(error);
      settle = () => wait.reject(error);
    }
    await turn.ready();
    this.#open.delete(wait);
    this.#journal.latest = wait.uses;
    settle();
  }

  /**
   * If the handler has got a step since it asked for these waits, it may have gone on to other work,
   * as after a race between async functions. It also has other work if its one wait is in a `Promise.all`
   * with no other step. Such a job is parked only for a while, in case its worker dies in that work. If
   * the handler stirs, it is woken at once, and gets longer the next time.
   */
  #park(waits: Open[], parked: Parked, sight: Sight): number | undefined {
    const running = this.#running;
    const { turns, latest, lastStepAt } = this.#journal;
    const stored = [...sight.waits.values()];
    const until = Math.min(NEVER, ...stored.map((wait) => wait.until ?? NEVER));
    const nextLook = Math.min(until - sight.now, running.host.pollInterval);
    const { tracked } = running;
    if (tracked) {
      void tracked.then(() => this.#loop.wake());
      return nextLook;
    }

    const isBlocked = waits.some(
      ({ askedAfter, uses }) =>
        (askedAfter === turns.count && (uses.awaited || waits.length > 1)) ||
        (latest && uses.joins(latest)),
    );
    const linger = Math.max(isBlocked ? 0 : LINGER, ...stored.map((wait) => wait.linger ?? 0));
    const quietFor = (): number => performance.now() - turns.lastAt;
    const left = Math.min(linger - quietFor(), timeToLinger(running.job, linger));
    if (left > 0) return Math.min(left, nextLook);

    const idleFor = sight.now - Math.max(lastStepAt, ...stored.map((wait) => wait.since));
    const checkAt = isBlocked ? NEVER : sight.now + Math.max(7 * idleFor, MINUTE);
    this.#parkedOn = waits;
    running.park(parkOn(parked, Math.min(until, checkAt)), () => {
      const longer = Math.ceil(2 * Math.max(quietFor(), linger) + LINGER);
      void unpark(running, [...sight.waits.keys()], longer);
    });
    return undefined;
  }

  #fail(wait: Open, error: unknown): void {
    const { queueFault, signal } = this.#running;
    const code = error instanceof JobsError && error.code;
    if (isOutage(error) || queueFault || code === "LEASE_LOST" || signal.aborted) {
      this.#abandon(error);
    } else if (code === "INVALID_STEP") {
      void this.#running.refuse(error as JobsError);
    } else {
      this.#open.delete(wait);
      this.#journal.forget(wait.request.name);
      wait.reject(error);
    }
  }

  /** A `catch` around a wait is there for its child's failure, and must not hear of the queue's own. */
  #abandon(thrown: unknown): void {
    const running = this.#running;
    const how = isOutage(thrown) || running.queueFault ? "lost" : "threw";
    const reason = new JobsError("DATABASE_ERROR", "The job's wait could not be read or stored.");
    running.interrupt(reason, failedWith(running.job, { thrown, how }));
  }
}

/** A `linger` of twice the timeout is for work that cannot end in time, so that run has to time out. */
function timeToLinger({ row, spec, startedAt = 0 }: HeldJob, linger: number): number {
  const timeout = row.timeout ?? spec.timeout;
  return linger < 2 * timeout ? startedAt + LINGER_UNTIL * timeout - performance.now() : linger;
}

function wakesOn(waits: Open[]): Parked {
  const messages = [...new Set(waits.flatMap(({ request }) => request.opening.messages ?? []))];
  const calls = waits.flatMap(({ request }) => (request.open ? request.name : []));
  return { ...(messages.length > 0 && { messages }), ...(calls.length > 0 && { calls }) };
}
