// One run's open waits. Each is stored when it is first reached. Then a loop looks at the job's row,
// and ends the wait whose news came first, as a step. When there is no news and no step is running, it
// parks the job. The waits' promises then never settle, so no `catch` or `finally` of the handler runs.

import { isOutage } from "../../db/query-error.js";
import { MINUTE } from "../../duration.js";
import { JobsError } from "../../errors.js";
import type { Parked } from "../../schema/types.js";
import { calledFrom } from "../../worker/called-from.js";
import { quietRejection } from "../../worker/handler-job.js";
import { failedWith } from "../../worker/held-job.js";
import { Loop } from "../../worker/loop.js";
import type { Running } from "../../worker/seams.js";
import type { Journal, Opening } from "./journal.js";
import { look, type Sight } from "./look.js";
import { NEVER, parkOn, unpark } from "./parking.js";
import { StepPromise, Uses } from "./step-promise.js";
import type { Turn } from "./turns.js";
import type { Request } from "./wait.js";

/** How long a handler that may have other work in hand gets to show it, in milliseconds. */
const LINGER = 25;

interface Open {
  request: Request;
  opened: Opening;
  uses: Uses;
  /** How many steps the handler had got when it last asked for this one. */
  askedAfter: number;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export class Waits {
  readonly #journal: Journal;
  readonly #running: Running;
  readonly #open = new Set<Open>();
  readonly #loop: Loop;

  constructor(journal: Journal) {
    this.#journal = journal;
    this.#running = journal.running;
    this.#loop = new Loop(
      () => this.#round(),
      (error) => this.#abandon(error),
    );
    this.#running.onEnd(() => {
      void this.#loop.stop();
      if (this.#open.size > 0) this.#running.unwind?.();
    });
  }

  add(request: Request): Promise<unknown> {
    const { turns } = this.#journal;
    const { kind } = request.opening;
    const refused = this.#misplaced(kind) ?? this.#journal.enter(kind, request.name);
    if (refused) return refused;
    const late = this.#running.tooLate(kind);
    if (late) return quietRejection(late);

    const uses = new Uses();
    const result = new Promise((resolve, reject) => {
      const { opening: opened } = request;
      const wait: Open = { request, opened, uses, askedAfter: turns.count, resolve, reject };
      uses.onUse = () => {
        wait.askedAfter = turns.count;
        this.#loop.wake();
      };
      this.#running.track(this.#begin(wait).catch((error) => this.#fail(wait, error)));
    });
    return StepPromise.of(result, uses);
  }

  #misplaced(kind: string): Promise<never> | undefined {
    const inStep = this.#journal.working > 0 && calledFrom("awaitJobStep");
    if (this.#running.stage !== "completing" && !inStep) return undefined;
    const outer = inStep ? "job.step()" : "job.complete()";
    const message = `job.${kind}() cannot wait inside ${outer}. Await it in the handler itself, before ${outer}.`;
    return this.#running.refuse(new JobsError("INVALID_STEP", message));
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
    else if (!stored) await journal.store(journal.opened(name, opening));
    this.#open.add(wait);
    this.#loop.wake();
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
    return [...this.#open].filter(({ uses }) => uses.wanted);
  }

  async #finish(wait: Open, how: NonNullable<ReturnType<Request["ending"]>>["how"]): Promise<void> {
    const found = how(wait.opened);
    // With no pause here, no step can get in ahead of a wait that takes a message.
    const ending = found instanceof Promise ? await found : found;
    if (!ending) return;
    const { note, turn } = this.#journal.ended(wait.request.name, ending);
    await this.#journal.store(note);
    await this.#deliver(wait, turn, ending.json && JSON.parse(ending.json));
  }

  async #deliver(wait: Open, turn: Turn, value: unknown): Promise<void> {
    let settle: () => void;
    try {
      const result = await wait.request.read(value, wait.opened);
      settle = () => wait.resolve(result);
    } catch (error) {
      if (isOutage(error)) throw error;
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
   * as after a race between async functions. Such a job is parked only for a while, in case its worker
   * dies in that work. If the handler stirs, it is woken at once, and gets longer the next time.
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
      ({ askedAfter, uses }) => askedAfter === turns.count || (latest && uses.joins(latest)),
    );
    const linger = Math.max(isBlocked ? 0 : LINGER, ...stored.map((wait) => wait.linger ?? 0));
    const quietFor = (): number => performance.now() - turns.lastAt;
    if (quietFor() < linger) return Math.min(linger - quietFor(), nextLook);

    const checkAt = isBlocked ? NEVER : sight.now + Math.max(7 * (sight.now - lastStepAt), MINUTE);
    running.park(parkOn(parked, Math.min(until, checkAt)), () => {
      void unpark(running, [...sight.waits.keys()], Math.ceil(2 * quietFor() + LINGER));
    });
    return undefined;
  }

  #fail(wait: Open, error: unknown): void {
    const { queueFault, signal } = this.#running;
    const isLost = error instanceof JobsError && error.code === "LEASE_LOST";
    if (isOutage(error) || queueFault || isLost || signal.aborted) {
      this.#abandon(error);
    } else {
      this.#journal.forget(wait.request.name);
      wait.reject(error);
    }
  }

  /** A `catch` around a wait is there for its child's failure, and must not hear of the queue's own. */
  #abandon(thrown: unknown): void {
    const running = this.#running;
    const outcome = isOutage(thrown) || running.queueFault ? "lost" : "threw";
    const reason = new JobsError("DATABASE_ERROR", "The job's wait could not be read or stored.");
    running.interrupt(reason, failedWith(running.job, { thrown, outcome }));
    running.unwind?.();
  }
}

function wakesOn(waits: Open[]): Parked {
  const messages = [...new Set(waits.flatMap(({ request }) => request.opening.messages ?? []))];
  const calls = waits.flatMap(({ request }) => (request.open ? request.name : []));
  return { ...(messages.length > 0 && { messages }), ...(calls.length > 0 && { calls }) };
}
