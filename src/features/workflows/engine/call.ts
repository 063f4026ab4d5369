// A call is one use of `job.step`, a wait or `job.race` by a handler. (`job.call` is only one kind of these.) An
// `Operation` says what is special about its kind, and a `Call` has the state that the engine keeps for every kind.
import { Cutoff } from "../../../db/transactions/cutoff.js";
import type { StepDetails, StepKind } from "../../../schema/types.js";
import type { Sight } from "../storage/look.js";
import type { Deadline, Entry } from "./log.js";
import { type Answer, StepPromise, Uses } from "./step-promise.js";

/** What one method of `job` does, with its arguments already checked. */
export interface Operation {
  kind: StepKind;
  name: string;
  details?: StepDetails | undefined;
  deadline?: Deadline | undefined;
  /** True for a step that has its own `maxAttempts` or `backoff`. The job may park between its attempts. */
  isCounted?: boolean;
  /** Does the work, in the handler's async context. It is not called if the log has the call's outcome. */
  start?(call: Call): Promise<void>;
  /** Called when the handler makes a call that an earlier run has made too. */
  onReplay?(call: Call): void;
  /** For a wait, or a step between its attempts: says when and how it ended, if this look shows that it has. */
  ending?(call: Call, sight: Sight): Ending | undefined;
  /** Turns the stored value into what the handler gets. */
  read?(value: unknown, call: Call): unknown;
  /** True while the outcome has to be held back, because code that had ended before it in an earlier run still runs. */
  isCatchingUp?(call: Call): boolean;
  /** Called just before the handler gets the outcome, in the first run and in every replay. */
  onAnswer?(call: Call): void;
  /** Called when the handler has handled the call's failure, which makes that final: see failures.ts. */
  onHandled?(call: Call): void;
  /** True if `onHandled` would cancel children. */
  hasChildrenToCancel?(): boolean;
  /** Stops what the call has set in motion, because its branch has lost a race. */
  cancel?(call: Call): Promise<void>;
}

export interface Ending {
  /** When the wait ended, in milliseconds since 1970. */
  at: number;
  /** Gives undefined if a closer look shows that the wait has not ended after all. */
  outcome(): Outcome | Promise<Outcome | undefined>;
}

export interface Outcome {
  /** The value to store. */
  json?: string | undefined;
  /** What the call throws. */
  failure?: { thrown: unknown };
  /** True if the value says that a child has failed. A retry of the job can then retry that child. */
  failed?: boolean;
  /** The id of the message that the call receives. The write that stores the outcome deletes that message. */
  takes?: number;
}

/** The handler's own code, or one branch of a `job.race`. */
export class Scope {
  readonly cutoff = new Cutoff();
  /** True once another branch has won this branch's race, or a race around it. */
  lost = false;
  /** The calls made in this scope that the handler has no answer to yet. */
  readonly calls = new Set<Call>();
  /** The race that this scope is a branch of. */
  race: StepDetails["race"];
  readonly #branches: Scope[] = [];

  branch(race: StepDetails["race"]): Scope {
    const branch = new Scope();
    branch.race = race;
    this.#branches.push(branch);
    this.cutoff.onAbort((reason) => branch.cutoff.abort(reason));
    return branch;
  }

  /** Marks this branch as a loser, and gives the calls that this cuts off, including those of races inside it. */
  lose(reason: unknown): Call[] {
    this.lost = true;
    const calls = [...this.calls, ...this.#branches.flatMap((branch) => branch.lose(reason))];
    this.cutoff.abort(reason);
    return calls;
  }
}

/** One call by the handler, until the handler has its answer. */
export class Call {
  readonly uses = new Uses();
  readonly answer: Answer = StepPromise.create(this.uses);
  /**
   * True for a step inside another step or in a middleware. A replay may never reach such a step, so it has no
   * place in the log's order and is found by its name alone.
   */
  detached = false;
  /** How many outcomes the handler had got when it made or last awaited this call. */
  madeAfter = 0;
  /** The call whose outcome the handler had got last when it made this one. */
  cause: Call | undefined;
  /** How many failures the handler had got when it made this call. */
  failuresSeen = 0;
  /** If the handler awaited something that is no step before this call: the milliseconds since its last outcome. */
  gap: number | undefined;
  /** True while the callback of a step runs. */
  inCallback = false;
  /** Resolves once `operation.start` has ended. */
  starting: Promise<void> | undefined;
  /** What the handler is to get, once that may be handed out. */
  result: { value: unknown } | { thrown: unknown } | undefined;

  readonly operation: Operation;
  readonly scope: Scope;
  readonly entry: Entry;
  /** False if no earlier run has made this call. */
  readonly isKnown: boolean;

  constructor(operation: Operation, scope: Scope, nth: number, known: Entry | undefined) {
    const { name, kind, details, deadline } = operation;
    this.operation = operation;
    this.scope = scope;
    this.isKnown = known !== undefined;
    // Every field is set from the start, because on Node 20 a spread that adds a field is many times as slow.
    this.entry = known ?? {
      name,
      try: nth,
      kind,
      status: "open",
      value: undefined,
      error: undefined,
      kept: false,
      attempt: 0,
      details: scope.race ? { ...details, race: scope.race } : { ...details },
      callOrder: null,
      outcomeOrder: null,
      revision: 0,
      startedAt: undefined,
      finishedAt: undefined,
      deadline,
    };
  }

  get isWait(): boolean {
    return this.entry.kind !== "step" && this.entry.kind !== "race";
  }
}
