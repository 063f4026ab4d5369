// What keys, dependencies and waits should do, as plain data. It shares no code with the library.

export const MAX_ATTEMPTS = 2;
export const HOUR = 3_600_000;

/** One line of a handler's script. A `throw` or a `fail` lets the job pass once it has had its `times`. */
export type Action =
  | { do: "step" }
  | { do: "sleep"; hours: number }
  | { do: "receive"; message: string; hours: number | undefined }
  | { do: "call"; script: Action[]; catches: boolean }
  | { do: "callMany"; scripts: Action[][] }
  | { do: "throw" | "fail"; times: number };

export interface Options {
  uniqueKey?: string;
  fifoKey?: string;
  parents?: FlowJob[];
  onParentFailure?: "wait" | "run" | "cancel";
}

export interface FlowJob extends Options {
  /** Children get their ids in any order, so jobs are known by this. */
  label: string;
  script: Action[];
  status: "waiting" | "pending" | "completed" | "failed" | "cancelled";
  attempt: number;
  failures: number;
  /** What each line of its script gave. */
  result: unknown[] | null;
  /** True once its parents have let it through. */
  released: boolean;
  inbox: { message: string; data: number; sentAt: number }[];
  /** One for each line of its script. */
  notes: Note[];
}

interface Note {
  until?: number;
  children?: FlowJob[];
  ended?: { value: unknown; childFailed?: boolean };
}

const isOpen = ({ status }: FlowJob) => status === "waiting" || status === "pending";
const gaveUp = ({ status }: FlowJob) => status === "failed" || status === "cancelled";
const childrenOf = (job: FlowJob) => job.notes.flatMap(({ children = [] }) => children);
const answerOf = (child: FlowJob) => child.result ?? child.status;

export class FlowModel {
  readonly jobs: FlowJob[] = [];
  /** How often each line that has an effect has had it, by its job's label and its place. */
  readonly effects: Record<string, number> = {};
  readonly #note: (happening: string) => void;
  now: number;

  /** `note` hears of the cases that come up. */
  constructor(now: number, note: (happening: string) => void) {
    this.now = now;
    this.#note = note;
  }

  /** Gives the new job, or the one that holds its `uniqueKey`. */
  enqueue(label: string, script: Action[], options: Options = {}) {
    const twin = this.#twinOf(options);
    if (twin) this.#note("duplicate");
    if (twin) return twin;
    const notes = script.map(() => ({}));
    const job = {
      ...options,
      label,
      script,
      notes,
      attempt: 0,
      result: null,
      inbox: [],
    } as FlowJob;
    this.#open(job);
    this.jobs.push(job);
    return job;
  }

  send(jobs: FlowJob[], message: string, data: number) {
    const reached = jobs.filter(isOpen);
    for (const job of reached) job.inbox.push({ message, data, sentAt: this.now });
    return reached.length;
  }

  cancel(job: FlowJob) {
    if (!isOpen(job)) return 0;
    const spread = (each: FlowJob) => {
      if (isOpen(each) && each !== job) this.#note("cancel spreads");
      if (isOpen(each)) each.status = "cancelled";
      childrenOf(each).forEach(spread);
    };
    spread(job);
    return 1;
  }

  retry(job: FlowJob) {
    if (!gaveUp(job)) return 0;
    if (this.#twinOf(job)) {
      this.#note("retry finds its key taken");
      return 0;
    }
    this.#open(job);
    for (const note of job.notes.filter(({ ended }) => ended?.childFailed)) {
      this.#note("call waits again");
      note.ended = undefined;
    }
    for (const child of childrenOf(job)) if (this.retry(child)) this.#note("retry spreads");
    return 1;
  }

  /** Running a job that has nothing to do changes nothing, so the model need not know when one wakes. */
  drain() {
    const state = () => this.jobs.map(({ status, attempt }) => status + attempt).join();
    for (let before = ""; before !== state(); ) {
      before = state();
      for (const job of this.jobs) {
        if (job.status === "waiting") this.#review(job);
        if (job.status === "pending") this.#run(job);
      }
    }
  }

  #twinOf({ uniqueKey }: Options) {
    return uniqueKey && this.jobs.find((job) => job.uniqueKey === uniqueKey && isOpen(job));
  }

  #open(job: FlowJob) {
    const status = job.fifoKey || job.parents ? "waiting" : "pending";
    Object.assign(job, { status, failures: 0, released: false });
  }

  #review(job: FlowJob) {
    const { parents = [], onParentFailure, fifoKey } = job;
    const bereft = parents.some(gaveUp);
    if (bereft) this.#note(`parent gave up: ${onParentFailure}`);
    if (bereft && onParentFailure === "cancel") {
      job.status = "cancelled";
      return;
    }
    job.released ||= !parents.some(isOpen) && (!bereft || onParentFailure === "run");
    const line = this.jobs.filter((other) => fifoKey && other.fifoKey === fifoKey && isOpen(other));
    const first = line.find(({ status }) => status === "pending") ?? line[0] ?? job;
    if (first !== job) this.#note("waits in line");
    else if (job.released) job.status = "pending";
  }

  #run(job: FlowJob) {
    for (const [place, action] of job.script.entries()) {
      const at = `${job.label}/${place}`;
      const note = job.notes[place];
      if (action.do === "throw" || action.do === "fail") {
        if ((this.effects[at] ?? 0) < action.times) {
          this.#effect(at);
          return this.#fail(job, action.do === "fail");
        }
        note.ended = { value: null };
      }
      if (!note.ended) {
        note.ended = this.#take(job, action, note, at);
        if (!note.ended) return;
        if (!note.ended.childFailed) job.failures = 0;
      }
      if (action.do === "call" && note.ended.childFailed && !action.catches) {
        this.#note("child fails its caller");
        return this.#fail(job, true);
      }
    }
    job.attempt++;
    job.status = "completed";
    job.result = job.notes.map(({ ended }) => ended.value);
  }

  /** How a step or a wait ends, if it does now. */
  #take(job: FlowJob, action: Action, note: Note, at: string): Note["ended"] {
    if (action.do === "step") return { value: this.#effect(at) };
    if (action.do === "call" || action.do === "callMany") {
      const scripts = action.do === "call" ? [action.script] : action.scripts;
      note.children ??= scripts.map((script, index) => this.enqueue(`${at}.${index}`, script));
      if (note.children.some(isOpen)) return undefined;
      const answers = note.children.map(answerOf);
      const childFailed = note.children.some(gaveUp);
      this.#note(`${action.do} ${childFailed ? "has a failure" : "completes"}`);
      return { value: action.do === "call" ? answers[0] : answers, childFailed };
    }

    note.until ??= this.now + (action.hours ?? Infinity) * HOUR;
    const sent = job.inbox.find(({ message }) => message === action.message);
    if (sent && sent.sentAt <= note.until) {
      this.#note(note.until < this.now ? "message came in time, and the worker late" : "message");
      job.inbox.splice(job.inbox.indexOf(sent), 1);
      return { value: sent.data };
    }
    if (this.now < note.until) return undefined;
    this.#note(sent ? "message came too late" : `${action.do} runs out`);
    return { value: null };
  }

  #effect(at: string) {
    this.effects[at] = (this.effects[at] ?? 0) + 1;
    return this.effects[at];
  }

  #fail(job: FlowJob, forGood: boolean) {
    job.attempt++;
    if (++job.failures === MAX_ATTEMPTS) this.#note("attempts spent");
    if (forGood || job.failures === MAX_ATTEMPTS) job.status = "failed";
  }
}
