// A worker that is stopping, or whose drain is running out of time, releases a workflow between two steps. Starting
// the next step would risk cutting it off, and its work would then be done twice. A drain decides by how long the
// step is likely to take. If that guess is too low, the step is interrupted like any other job.
import { startsOnce } from "../../../core/define/spec.js";
import type { Spec } from "../../../core/hooks.js";
import { eachHas } from "../../../each-has.js";
import { calledInTransaction } from "../../../worker/running/called-from.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { Entry, Log } from "./log.js";
import type { Replay } from "./replay.js";

/** How many lengths are remembered: of one job's latest steps, and of a definition's steps by name. */
const OF_JOB = 10;
const OF_DEFINITION = 100;

const lengthsByName = eachHas((_spec: Spec) => new Map<string, number>());

/** What this file needs of workflow.ts. */
interface Workflow {
  readonly running: WorkflowRun;
  readonly log: Log;
  readonly replay: Replay;
  readonly lifecycle: { readonly isRunning: boolean };
}

export class EarlyRelease {
  readonly #workflow: Workflow;
  /** How many milliseconds this job's latest steps took. */
  readonly #latest: number[];

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
    this.#latest = workflow.log.entries
      .filter(({ took }) => typeof took === "number")
      .sort((a, b) => (a.outcomeOrder ?? 0) - (b.outcomeOrder ?? 0))
      .slice(-OF_JOB)
      .map(({ took }) => took as number);
  }

  /** True if the job is to be released in place of starting this step. */
  comesBefore({ name }: Entry): boolean {
    const { running, replay, lifecycle } = this.#workflow;
    const { host, job, progressedAt } = running;
    const { window } = host;
    // A run that began early in the drain always starts its first step. Otherwise a long step would never run.
    const isFirst = progressedAt === undefined && window.isEarly(job.startedAt ?? 0);
    const lacksTime = window.isLimited && !isFirst && !window.fits(this.#expectedLength(name));
    if (!lacksTime && !(host.isStopping() && replay.count > 0)) return false;
    if (!lifecycle.isRunning || startsOnce(job.spec) || calledInTransaction(host.database.app))
      return false;
    if (lacksTime) window.close(job.spec);
    return true;
  }

  /** Records how long a step took that has just completed. */
  noteLength({ name, startedAt = 0 }: Entry): void {
    const took = performance.now() - startedAt;
    if (this.#latest.push(took) > OF_JOB) this.#latest.shift();
    const seen = lengthsByName(this.#workflow.running.job.spec);
    seen.delete(name);
    seen.set(name, took);
    if (seen.size > OF_DEFINITION) seen.delete(seen.keys().next().value as string);
  }

  /** What a step of this name took in another job, or else the longest of this job's latest steps. */
  #expectedLength(name: string): number {
    return lengthsByName(this.#workflow.running.job.spec).get(name) ?? Math.max(0, ...this.#latest);
  }
}
