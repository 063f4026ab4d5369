// `job.race`. Unlike `Promise.race`, it knows which calls belong to each branch. So it can store its winner,
// whatever decided that, and can stop the losers.
//
// A replay runs all the branches again, since they may have changed variables of the handler. Each gets as
// far as the log goes. The stored winner then counts, whichever branch ends first this time, and the handler
// hears of it once that branch has ended again.
import { JobsError } from "../../../errors.js";
import { checkFunction, describe, invalid, isObject } from "../../../options.js";
import type { Call, Operation, Outcome, Scope } from "../engine/call.js";
import type { Workflow } from "../engine/workflow.js";
import { stepJson } from "../steps/value.js";

type Branch = (job: unknown) => unknown;

interface End {
  key: string;
  outcome(): Outcome;
  /** True if the branch ended as a direct result of one of its calls' outcomes. */
  followsOutcome: boolean;
}

/** `jobIn` gives the `job` for a branch, whose methods make their calls in that scope. */
export function race(
  workflow: Workflow,
  name: string,
  given: unknown,
  jobIn: (scope: Scope) => unknown,
): Operation {
  const branches = isObject(given) && !Array.isArray(given) ? Object.entries(given) : [];
  if (branches.length === 0)
    throw invalid(
      "job.race: the second argument",
      "an object with a function for each branch",
      given,
    );
  for (const [key, branch] of branches)
    checkFunction(`job.race: the branch ${describe(key)}`, branch);
  return new Race(workflow, name, new Map(branches as [string, Branch][]), jobIn);
}

class Race implements Operation {
  readonly kind = "race";
  readonly name: string;

  readonly #workflow: Workflow;
  readonly #branches: Map<string, Branch>;
  readonly #jobIn: (scope: Scope) => unknown;
  readonly #scopes = new Map<string, Scope>();
  /** The branches that have ended, in order. */
  readonly #ended: End[] = [];
  readonly #running: Set<string | undefined>;
  #isAdmitted = false;
  #losers: Call[] | undefined;

  constructor(
    workflow: Workflow,
    name: string,
    branches: Map<string, Branch>,
    jobIn: (scope: Scope) => unknown,
  ) {
    this.#workflow = workflow;
    this.name = name;
    this.#branches = branches;
    this.#jobIn = jobIn;
    this.#running = new Set(branches.keys());
  }

  /** In a replay the branches start at once, because the replay cannot catch up without their calls. */
  onReplay(call: Call): void {
    queueMicrotask(() => this.#runBranches(call));
  }

  async start(call: Call): Promise<void> {
    this.#isAdmitted = true;
    if (!call.isKnown) this.#runBranches(call);
    else if (this.#ended[0]) this.#decideSoon(call);
  }

  #runBranches(call: Call): void {
    for (const [key, branch] of this.#branches) {
      const scope = call.scope.branch({ name: this.name, branch: key });
      this.#scopes.set(key, scope);
      void this.awaitJobBranch(call, key, () => branch(this.#jobIn(scope)));
    }
  }

  /** worker/running/called-from.ts looks for this method's name in stack traces. */
  async awaitJobBranch(call: Call, key: string, run: () => unknown): Promise<void> {
    const { running, replay, lifecycle, failures } = this.#workflow;
    let outcome: () => Outcome;
    try {
      const value = await run();
      const { maxPayloadBytes } = running.job.spec;
      const root = `race(${describe(this.name)})`;
      outcome = () => ({ json: stepJson(root, { winner: key, value }, maxPayloadBytes) });
    } catch (thrown) {
      outcome = () => ({ failure: { thrown } });
      if (lifecycle.answeredAfterEnd(call, outcome())) return;
      if (!this.#losers && !failures.has(thrown) && replay.isBehind) {
        // The error may be from a query that worked in the earlier run. It then fails only this attempt, and does
        // not decide the race.
        const hadWon = call.entry.status === "completed" && call.entry.details.winner === key;
        if (hadWon) return lifecycle.abandon(thrown);
        replay.branchError = { thrown };
      }
    }
    this.#running.delete(key);
    replay.wake();
    // A branch that an outcome has ended wins at once. It goes before one that merely ended while that outcome was
    // being stored.
    if (replay.followsOutcome && this.#isAdmitted && !lifecycle.isParked)
      return this.#decide(call, key, outcome);
    this.#ended.push({
      key,
      outcome,
      followsOutcome: replay.followsOutcome && replay.count > call.madeAfter,
    });
    if (this.#isAdmitted && !this.#losers) this.#decideSoon(call);
  }

  /**
   * Decides once the handler has got every outcome. Another branch may already have taken a message, and gets its
   * chance first.
   */
  #decideSoon(call: Call): void {
    // A branch that a replayed outcome has ended won the race in an earlier run, which died before it could store
    // the winner.
    const { key, outcome } =
      this.#ended.find(({ followsOutcome }) => followsOutcome) ?? (this.#ended[0] as End);
    this.#workflow.lifecycle.whenIdle(() => this.#decide(call, key, outcome));
  }

  #decide(call: Call, key: string, outcome: () => Outcome): void {
    if (this.#losers || call.scope.lost) return;
    const workflow = this.#workflow;
    call.entry.details.winner = key;
    this.#stopLosers(key);
    void workflow.work(async () => workflow.outcomes.finish(call, outcome()));
  }

  #stopLosers(winner: string | undefined): void {
    const workflow = this.#workflow;
    const reason = new JobsError(
      "CANCELLED",
      `The branch has lost the race ${describe(this.name)}.`,
    );
    this.#losers ??= [...this.#scopes]
      .flatMap(([key, scope]) => (key === winner ? [] : scope.lose(reason)))
      .filter(({ entry }) => entry.outcomeOrder === null);
    for (const loser of this.#losers) {
      workflow.forget(loser);
      if (loser.entry.kind === "step") workflow.stopWaitingFor(loser);
    }
  }

  isCatchingUp({ entry }: Call): boolean {
    return this.#running.has(entry.details.winner);
  }

  onAnswer(call: Call): void {
    // If the winner has not ended in this replay, it is stopped too. It would otherwise make calls that it never
    // made before.
    this.#stopLosers(this.isCatchingUp(call) ? undefined : call.entry.details.winner);
    // A race that has failed may be run again by the job's retry, and would then need its children.
    if (call.entry.status === "completed" || call.entry.kept) this.onHandled(call);
  }

  onHandled(call: Call): void {
    for (const loser of this.#openLosers()) this.#workflow.cancels.add(call, loser);
  }

  hasChildrenToCancel(): boolean {
    return this.#openLosers().some(({ operation }) => operation.cancel);
  }

  #openLosers(): Call[] {
    const { log } = this.#workflow;
    return (this.#losers ?? []).filter(({ entry }) => entry.status === "open" && log.has(entry));
  }
}
