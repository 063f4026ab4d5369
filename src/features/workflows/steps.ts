// `job.step`: work whose value is stored, so that a later run skips it.
import { isOutage } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { boolean, checkFunction, checkKeys, describe } from "../../options.js";
import { jobTransaction } from "../../worker/job-transaction.js";
import type { Call, Operation, Outcome } from "./call.js";
import type { Entry } from "./log.js";
import { stepJson } from "./value.js";
import type { Workflow } from "./workflow.js";

type Work = (tx?: unknown) => unknown;

export function step(
  workflow: Workflow,
  name: string,
  fn: Work,
  options: { transaction?: boolean } = {},
): Operation {
  checkFunction("job.step: the second argument", fn);
  checkKeys("job.step", options, ["transaction"]);
  const inTransaction = boolean("job.step: transaction", options.transaction ?? false);
  return {
    kind: "step",
    name,
    start(call) {
      const run = new StepRun(workflow, call, fn);
      return inTransaction ? run.inTransaction() : run.plainly();
    },
  };
}

class StepRun {
  readonly #workflow: Workflow;
  readonly #call: Call;
  readonly #fn: Work;
  readonly #freeNested: () => void;

  constructor(workflow: Workflow, call: Call, fn: Work) {
    this.#workflow = workflow;
    this.#call = call;
    this.#fn = fn;
    this.#freeNested = workflow.nestedFromHere();
  }

  /** called-from.ts knows this method by its name. */
  async awaitJobStep(...tx: [tx?: unknown]): Promise<unknown> {
    this.#workflow.callbacks++;
    try {
      return await this.#fn(...tx);
    } finally {
      this.#workflow.callbacks--;
    }
  }

  async plainly(): Promise<void> {
    const call = this.#call;
    let returned: unknown;
    call.inCallback = true;
    try {
      returned = await this.awaitJobStep();
    } catch (thrown) {
      return this.#fail(thrown);
    } finally {
      call.inCallback = false;
    }
    if (call.scope.lost || this.#workflow.lifecycle.answeredAfterEnd(call, {})) return;
    return this.#workflow.finish(call, this.#outcomeOf(returned));
  }

  /** The entry is written in the step's own transaction, and counts only once that has committed. */
  async inTransaction(): Promise<void> {
    const [workflow, call] = [this.#workflow, this.#call];
    const { running, replay, writer } = workflow;
    let unstorable: unknown;
    let done: { entry: Entry; outcome: Outcome };
    // A transaction that gives way calls this again.
    const callback: Work = (tx) => {
      replay.withdraw(call);
      this.#freeNested();
      return this.awaitJobStep(tx);
    };
    try {
      done = await jobTransaction([running], call.scope.cutoff, callback, (returned) => {
        call.scope.cutoff.throwIfAborted();
        try {
          const outcome = this.#outcomeOf(returned);
          call.entry.revision++;
          const entry = workflow.conclude(call, outcome);
          return { value: { entry, outcome }, writes: [writer.inTransaction(entry)] };
        } catch (error) {
          unstorable = error;
          throw error;
        }
      });
    } catch (error) {
      replay.withdraw(call);
      if (call.scope.lost) return;
      // After a cut connection the step may have committed, so the handler must not act on a failure.
      const isOurs = isOutage(error) || running.queueFault?.error === error;
      if (isOurs) running.queueFault = { error };
      const isLost = error instanceof JobsError && error.code === "LEASE_LOST";
      if (isOurs || isLost || (unstorable && unstorable === error)) throw error;
      return this.#fail(error);
    }
    Object.assign(call.entry, done.entry, { revision: call.entry.revision });
    writer.noteProgress();
    workflow.concluded(call, done.outcome);
  }

  #fail(thrown: unknown): Promise<void> {
    this.#freeNested();
    return this.#workflow.finish(this.#call, { failure: { thrown } });
  }

  #outcomeOf(returned: unknown): Outcome {
    const { maxPayloadBytes } = this.#workflow.running.job.spec;
    return {
      json: stepJson(`step(${describe(this.#call.entry.name)})`, returned, maxPayloadBytes),
    };
  }
}
