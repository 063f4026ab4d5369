// One handler's open waits: sleeps, receives, calls of children, and steps between their attempts.
//
// Whenever the handler has run as far as it can, this class looks at how the waits stand (storage/look.ts), and
// ends the one that ended first. If none has ended and no step is running, it parks the job. The waits' promises
// then never settle, so no `catch` or `finally` of the handler runs. Only the waits that the handler is blocked on
// count: see engine/step-promise.ts.
import { LOCKED_RETRY } from "../../../db/sql/locks.js";
import { MAX_INT } from "../../../options.js";
import { NEVER, type Parked } from "../../../schema/types.js";
import type { Park } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { Call, type Ending, type Outcome } from "../engine/call.js";
import type { Failures } from "../engine/failures.js";
import type { Log } from "../engine/log.js";
import type { Replay } from "../engine/replay.js";
import { wantsOf } from "../messages/receive.js";
import { claimedAs } from "../storage/claimed.js";
import type { LogWriter } from "../storage/log-writer.js";
import { look, type Question, type Sight } from "../storage/look.js";
import { parkOn } from "../storage/parking.js";
import { expectWakeUps, type ReadAhead, readAheadRequest } from "../storage/read-ahead.js";
import { recentParkTerms } from "../storage/recent-parks.js";

/**
 * A handler that has got an outcome, and has not come to a wait since, is probably in a query. It gets this many
 * milliseconds before its job is parked. Parking sooner would be correct too, but would cost a park and a claim.
 */
const PARK_DELAY = 25;

/** What the waits need of workflow.ts and lifecycle.ts. */
interface Workflow {
  readonly running: WorkflowRun;
  readonly log: Log;
  readonly replay: Replay;
  readonly writer: LogWriter;
  readonly failures: Failures;
  readonly working: ReadonlySet<object>;
  readonly lifecycle: {
    readonly isOver: boolean;
    readonly isParked: boolean;
    park(outcome: Park): void;
    requestResume(): void;
    abandon(thrown: unknown): void;
  };
  work(task: () => Promise<void>): Promise<void>;
  readonly outcomes: { finish(call: Call, outcome: Outcome): Promise<void> };
}

interface Look {
  sight: Sight;
  /** `performance.now()` when it was taken. */
  takenAt: number;
  /** The waits that the look covers, and those of them that have ended. The earliest ending is last. */
  calls: Set<Call>;
  ended: (Ending & { call: Call })[];
}

export class Waits {
  /** What the claim has read about the waits of the last park. It can stand in for the first look. */
  lookOfClaim: ReadAhead["look"];

  readonly #workflow: Workflow;
  /** The waits that are stored and have no outcome yet. */
  readonly #open = new Set<Call>();
  /** The latest look, while it can still be trusted. */
  #look: Look | undefined;
  #parkedOn = new Set<Call>();
  /** How many outcomes the handler had got when it last came to a wait. */
  #reachedAfter = 0;
  #busy = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
  }

  add(call: Call): void {
    this.#open.add(call);
    this.lookAgain();
    // Children that were enqueued a moment ago have hardly finished, and the park would notice if they had.
    const isNewCall = !call.isKnown && call.entry.details.ids?.[0] !== undefined;
    if (isNewCall && this.#open.size === 1 && call.uses.wanted)
      this.#look = {
        sight: NOTHING,
        takenAt: performance.now(),
        calls: new Set([call]),
        ended: [],
      };
  }

  has(call: Call): boolean {
    return this.#open.has(call);
  }

  remove(call: Call): void {
    this.#open.delete(call);
  }

  /** The handler has awaited this wait, or chained something to it. */
  used(call: Call): void {
    const { lifecycle, replay, running } = this.#workflow;
    this.#reachedAfter = replay.count;
    if (lifecycle.isOver) running.returnToMiddleware?.();
    // The job was parked without this wait, so nothing would wake it when the wait ends.
    else if (lifecycle.isParked && !this.#parkedOn.has(call)) lifecycle.requestResume();
    else if (!this.#look?.calls.has(call)) this.lookAgain();
  }

  lookAgain(): void {
    this.#look = undefined;
    this.#workflow.replay.wake();
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  /** Does the next thing on the way to ending a wait or parking the job. It is called whenever the handler is idle. */
  endOrPark(): void {
    const { running, working } = this.#workflow;
    if (this.#busy || this.#open.size === 0) return;
    if (running.stage !== "running" || running.exclusiveTx) {
      this.#wakeIn(LOCKED_RETRY);
      return;
    }

    const current = this.#look;
    if (!current) {
      // Receives of one message get theirs in the order of their calls, so the look waits for a receive that is
      // still being stored.
      const isOpening = (task: object): boolean =>
        task instanceof Call && task.entry.kind === "receive";
      if (![...working].some(isOpening)) void this.#whileBusy(() => this.#takeLook());
      return;
    }
    for (let next = current.ended.pop(); next; next = current.ended.pop()) {
      const { call } = next;
      if (this.#open.has(call) && call.uses.wanted) return void this.#end(call, next);
    }
    if (current.calls.size > 0) this.#parkIfIdle(current);
  }

  #wanted(): Call[] {
    return [...this.#open].filter(({ uses }) => uses.wanted);
  }

  async #takeLook(): Promise<void> {
    const { running, writer } = this.#workflow;
    const calls = this.#wanted();
    const current: Look = { sight: NOTHING, takenAt: 0, calls: new Set(calls), ended: [] };
    this.#look = current;
    if (calls.length === 0) return;

    await writer.flush();
    const question = questionOf(running, calls);
    const { lookOfClaim } = this;
    this.lookOfClaim = undefined;
    // A write since the claim may have added a wait under the same name, or moved a deadline.
    if (!writer.hasWritten && lookOfClaim && lookOfClaim.question === JSON.stringify(question)) {
      current.sight = lookOfClaim.sight;
      current.takenAt = running.job.claimedAt;
    } else {
      current.sight = await look(running, question);
      current.takenAt = performance.now();
    }
    // If two receives want one message, the one that was awaited later gets it. The other may have lost a race that
    // the library could not see.
    const byPrecedence = (a: Call, b: Call): number =>
      b.madeAfter - a.madeAfter || (a.entry.callOrder as number) - (b.entry.callOrder as number);
    current.ended = calls
      .flatMap((call) => {
        const ending = call.operation.ending?.(call, current.sight);
        return ending ? { call, ...ending } : [];
      })
      .sort((a, b) => a.at - b.at || byPrecedence(a.call, b.call))
      .reverse();
  }

  #end(call: Call, ending: Ending): Promise<void> {
    const workflow = this.#workflow;
    return this.#whileBusy(async () => {
      const found = ending.outcome();
      // A message's outcome is not awaited. With no pause between the look and `finish`, no step can win a race
      // against a wait that is taking a message.
      const outcome = found instanceof Promise ? await found : found;
      if (!outcome || outcome.takes !== undefined) this.#look = undefined;
      if (!outcome) return;
      this.#open.delete(call);
      void workflow.work(() => workflow.outcomes.finish(call, outcome));
    });
  }

  #parkIfIdle({ sight, takenAt }: Look): void {
    const { running, replay, working, writer, failures, lifecycle } = this.#workflow;
    const { pollInterval } = running.host;
    const untilOf = ({ entry }: Call): number => sight.deadlines.get(entry.name) ?? NEVER;
    const age = performance.now() - takenAt;
    const { tracked } = running;
    if (working.size > 0 || tracked) {
      void tracked?.then(() => replay.wake());
      this.#wakeIn(Math.min(sight.nextDeadline - sight.now, pollInterval) - age, true);
      return;
    }

    const calls = this.#wanted();
    if (calls.length === 0) return;
    const delayLeft = PARK_DELAY - (performance.now() - replay.latestAt);
    if (this.#reachedAfter < replay.count && delayLeft > 0) {
      this.#wakeIn(delayLeft);
      return;
    }

    // Failures are stored before a park. Otherwise their steps would run again merely because the handler had
    // waited.
    for (const { entry } of failures.unhandled) writer.saveOnce(entry);
    if (writer.hasUnsaved) return void this.#whileBusy(() => writer.flush());

    this.stop();
    this.#parkedOn = new Set(calls);
    const until = calls.reduce((first, call) => Math.min(first, untilOf(call)), NEVER);
    expectWakeUps(running.job.spec);
    lifecycle.park(
      parkOn({
        wakesOn: wakesOn(calls),
        until,
        hadMail: Boolean(claimedAs(running.job.row).mail),
        recent: recentParkTerms(running, writer.hasProgressed),
        readAhead: readAheadRequest(questionOf(running, calls), this.#workflow.log),
      }),
    );
  }

  #wakeIn(ms: number, looksAgain = false): void {
    const wake = (): void => (looksAgain ? this.lookAgain() : this.#workflow.replay.wake());
    this.stop();
    this.#timer = setTimeout(wake, Math.min(Math.ceil(ms), MAX_INT));
  }

  async #whileBusy(work: () => Promise<void>): Promise<void> {
    this.#busy = true;
    await work().catch((error) => this.#workflow.lifecycle.abandon(error));
    this.#busy = false;
    this.#workflow.replay.advance();
  }
}

const NOTHING: Sight = {
  now: 0,
  deadlines: new Map(),
  nextDeadline: NEVER,
  messages: [],
  answers: new Map(),
  calls: new Map(),
};

function questionOf({ job }: WorkflowRun, waits: Call[]): Question {
  const wants = [...new Set(waits.flatMap(({ operation }) => wantsOf(operation.details)))];
  const calls = callsAmong(waits);
  const only = waits.length === 1 ? waits[0]?.entry : undefined;
  return {
    id: job.id,
    waits: waits.map(({ entry }) => [entry.name, entry.try]),
    wants: wants.length > 0 ? wants : undefined,
    calls: calls.length > 0 ? calls : undefined,
    child: only?.kind === "call" ? only.details.ids?.[0]?.[0] : undefined,
  };
}

function callsAmong(waits: Call[]): string[] {
  return waits.flatMap(({ entry }) => (entry.details.job === undefined ? [] : entry.name));
}

/** What is to wake the job if it parks on these waits. */
function wakesOn(waits: Call[]): Parked {
  const receives = waits.flatMap(({ operation: { name, details } }) =>
    details?.messages ? { ...details, name } : [],
  );
  const messages = [...new Set(receives.flatMap(({ messages = [] }) => messages))];
  const matches = messages.flatMap((name) => {
    const theirs = receives
      .filter(({ messages }) => messages?.includes(name))
      .map(({ match }) => match);
    return theirs.includes(undefined) ? [] : [[name, theirs]];
  });
  const calls = callsAmong(waits);
  return {
    ...(messages.length > 0 && { messages, receives: receives.map(({ name }) => name) }),
    ...(matches.length > 0 && { matches: Object.fromEntries(matches) }),
    ...(calls.length > 0 && { calls }),
    ...(waits.some(({ entry }) => entry.kind === "step") && { retrying: true }),
  };
}
