// What `job.step`, the waits and `job.race` have in common.
import { Cutoff } from "../../../db/transactions/cutoff.js";
import type { StepDetails, StepKind } from "../../../schema/types.js";
import type { Sight } from "../storage/look.js";
import type { Deadline, Entry } from "./log.js";
import { type Answer, StepPromise, Uses } from "./step-promise.js";

/** What one method of `job` does, with its arguments checked. */
export interface Operation {
  kind: StepKind;
  name: string;
  details?: StepDetails | undefined;
  deadline?: Deadline | undefined;
  /** True for a step that counts its own attempts. The job may park between them. */
  isCounted?: boolean;
  /** Does the work, once the call may start. It runs in the handler's async context. */
  start?(call: Call): Promise<void>;
  /** Hears that an earlier run has made this call too. */
  onReplay?(call: Call): void;
  /** For a wait, or a step between its attempts: if it has ended, when it did and how. `outcome` gives nothing if it has not after all. */
  ending?(call: Call, sight: Sight): Ending | undefined;
  /** What the handler gets for the stored value. */
  read?(value: unknown, call: Call): unknown;
  /** True while a replay is still running code that had ended when an earlier run got this outcome. */
  isCatchingUp?(call: Call): boolean;
  /** Hears that the handler is getting the outcome, in this run or again in a replay. */
  onAnswer?(call: Call): void;
  /** Hears that the call's failure has become final. */
  onKept?(call: Call): void;
  /** Ends what the call has set in motion, because its branch has lost a race. */
  cancel?(call: Call): Promise<void>;
}

export interface Ending {
  at: number;
  outcome(): Outcome | Promise<Outcome | undefined>;
}

export interface Outcome {
  json?: string | undefined;
  /** What the call throws. */
  failure?: { thrown: unknown };
  /** True if the value tells of a failure, which a retry of the job may mend. */
  failed?: boolean;
  /** The id of the message that it takes. */
  takes?: number;
}

/** The handler's own code, or one branch of a `job.race`. */
export class Scope {
  readonly cutoff = new Cutoff();
  /** True once its race, or one around it, has gone to another branch. */
  lost = false;
  /** Its calls that the handler has no answer to yet. */
  readonly calls = new Set<Call>();
  /** The race that it is a branch of. */
  race: StepDetails["race"];
  readonly #branches: Scope[] = [];

  branch(race: StepDetails["race"]): Scope {
    const branch = new Scope();
    branch.race = race;
    this.#branches.push(branch);
    this.cutoff.onAbort((reason) => branch.cutoff.abort(reason));
    return branch;
  }

  /** Gives the calls that this cuts off, in the races inside it too. */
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
  /** True if it is inside another step or in a middleware, where a replay may never come. */
  detached = false;
  /** How many outcomes the handler had got when it made or last awaited this call, and the last of them. */
  madeAfter = 0;
  cause: Call | undefined;
  /** How many failures the handler had got when it made this call. */
  failuresSeen = 0;
  /** Set if it was made after an await that is no step: see `StepDetails`. */
  gap: number | undefined;
  /** True while the callback of a step runs. */
  inCallback = false;
  /** Its start, once that has begun. */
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
    // Every field is there from the start. In Node 20, a spread that adds one is many times as slow.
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
