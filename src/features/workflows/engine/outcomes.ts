// The second half of a call, from its outcome to the handler's answer:
//
//   number the outcome → store it → read the stored JSON back → hand it out when replay.ts says so
//
// An outcome from an earlier run joins at the third stage. So the first run gets exactly the value that every replay
// will get, and never an object that JSON would have changed.
import { JobsError } from "../../../errors.js";
import { describe } from "../../../options.js";
import { readValue } from "../../../payloads/validate.js";
import type { LostReceives } from "../messages/receive.js";
import type { Call, Outcome } from "./call.js";
import type { EarlyRelease } from "./early-release.js";
import { recordError, restoreError } from "./failures.js";
import type { Lifecycle, Parts } from "./lifecycle.js";
import type { Entry } from "./log.js";
import { isRehearsedInterruption } from "./rehearsal.js";

/** What this file needs of workflow.ts. */
interface Workflow extends Parts {
  readonly lifecycle: Lifecycle;
  readonly earlyRelease: EarlyRelease;
  readonly lostReceives: LostReceives;
  forget(call: Call): void;
  freeName(call: Call): void;
}

type Result = NonNullable<Call["result"]>;

export class Outcomes {
  readonly #workflow: Workflow;

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
  }

  /**
   * Stores a call's outcome, and then has it handed out. A failure is not stored here, because it usually ends the
   * handler and is retried: see failures.ts.
   */
  async finish(call: Call, outcome: Outcome): Promise<void> {
    const { lifecycle, writer } = this.#workflow;
    if (lifecycle.answeredAfterEnd(call, outcome) || call.scope.lost) return;
    Object.assign(call.entry, this.finishedEntry(call, outcome));
    if (call.entry.status === "completed") {
      writer.save(call.entry, outcome.takes);
      await writer.flush();
    }
    this.stored(call, outcome);
  }

  /**
   * Gives the outcome its place in the order, and returns the entry to store for it. That entry is a copy, because
   * a transactional step may still roll back.
   */
  finishedEntry(call: Call, { json, failure, failed }: Outcome): Entry {
    const { replay, log } = this.#workflow;
    const entry: Entry = {
      ...call.entry,
      status: failure || failed ? "failed" : "completed",
      value: json,
      error: undefined,
      outcomeOrder: call.detached ? null : replay.reserve(call),
      finishedAt: performance.now(),
    };
    if (call.detached) entry.details.ended = log.nextOrder();
    if (failure) recordError(entry, failure.thrown);
    return entry;
  }

  /** Continues with an outcome of this run once it has been stored, or at once if it is a failure. */
  stored(call: Call, { json, failure }: Outcome): void {
    const workflow = this.#workflow;
    workflow.log.size += json?.length ?? 0;
    if (call.entry.kind === "step" && !failure) workflow.earlyRelease.noteLength(call.entry);
    if (isRehearsedInterruption(workflow, call)) workflow.lifecycle.releaseNow();
    else if (failure) this.#ready(call, failure);
    else this.#read(call, json);
  }

  /** Continues with the outcome that an earlier run stored for this call. */
  fromLog(call: Call): void {
    const { entry } = call;
    if (entry.error) this.#ready(call, { thrown: restoreError(entry) });
    else this.#read(call, entry.value);
  }

  #read(call: Call, json: string | undefined): void {
    const workflow = this.#workflow;
    const { read, name } = call.operation;
    const onValue = (value: unknown): void => this.#ready(call, { value });
    const onError = (error: unknown): void => {
      // A child's failure is the call's answer. Any other error means that the stored value no longer fits its schema.
      const isAnswer = error instanceof JobsError && /^(JOB_FAILED|CANCELLED)$/.test(error.code);
      if (isAnswer) this.#ready(call, { thrown: workflow.running.permanent(error) });
      else workflow.lifecycle.abandon(error);
    };
    try {
      const stored = json && readValue(`step(${describe(name)})`, json);
      const value = read ? read(stored, call) : stored;
      if (value instanceof Promise) value.then(onValue, onError);
      else onValue(value);
    } catch (error) {
      onError(error);
    }
  }

  #ready(call: Call, result: Result): void {
    call.result = result;
    if (call.detached) this.handOut(call);
    else this.#workflow.replay.advance();
  }

  /** Settles the promise that the handler got for this call. */
  handOut(call: Call): void {
    const workflow = this.#workflow;
    const { failures, writer, lostReceives, replay } = workflow;
    const { entry, answer, operation } = call;
    const result = call.result as Result;
    workflow.forget(call);
    if (entry.status === "failed" && call.detached) workflow.freeName(call);
    else if (entry.status === "failed") failures.add(call);
    operation.onAnswer?.(call);
    if ("thrown" in result) {
      answer.reject(result.thrown);
      return;
    }

    // Dropping the value keeps a long job from holding it twice. A detached step keeps it, since the handler may ask again.
    call.result = { value: undefined };
    if (entry.status === "completed" && !call.detached && !writer.isUnsaved(entry))
      entry.value = undefined;
    answer.resolve(result.value, lostReceives.check(call, result.value, replay.count));
  }
}
