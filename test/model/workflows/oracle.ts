// Decides whether what a job did is something that one uninterrupted run of its program could have done.
//
// Every effect carries the outcomes that its handler had seen, in order. One run has one such history, so
// each effect must carry a beginning of the longest. The other rules compare that history with what steps,
// children and senders really did. None of them reads the engine's log.
import { sql } from "drizzle-orm";
import {
  branchKey,
  branchValue,
  type ChildPayload,
  childValue,
  errorText,
  type Payload,
  stepAfter,
  stepError,
  stepValue,
} from "./handler.js";
import {
  ALWAYS,
  abandonsParts,
  endsOnPause,
  isNativeRace,
  type Node,
  type NodeOf,
  nodesOf,
  SHARED_MESSAGES,
} from "./program.js";
import { type Db, type Origin, type Outcome, type Recorded, rowsOf } from "./records.js";

/** All that is known of one job. */
export interface Case extends Payload {
  id: number;
  status: string;
  result: string | null;
  error: { code?: string; message: string } | null;
  records: Recorded[];
  children: (ChildPayload & { status: string })[];
  /** The messages that it has not received. */
  unread: { name: string; data: number }[];
}

/** The moments at which a process was killed or cut short. The soak's faults may strike at any moment. */
export type Cuts = { process: number; at: number }[] | "at any moment";

export async function readCases(db: Db): Promise<Case[]> {
  const rows = await rowsOf<{ json: string }>(
    db,
    sql`
      select (payload || jsonb_build_object(
        'id', id, 'status', status, 'result', result,
        'error', (select error from job_attempts where job_id = job.id order by id desc limit 1),
        'records', array(
          select data::jsonb || jsonb_build_object('nth', nth) from program_records where job_id = job.id
        ),
        'children', array(
          select payload || jsonb_build_object('status', status) from jobs where dj_caller = job.id
        ),
        'unread', array(
          select jsonb_build_object('name', name, 'data', data) from job_messages
          where job_id = job.id and child_id is null
        )
      ))::text as json
      from jobs as job where name = 'program' order by id`,
  );
  return rows.map(({ json }) => JSON.parse(json));
}

export const isRefused = ({ status, error }: Case) =>
  status === "failed" && error?.code === "INVALID_STEP";

/** Gives what is wrong with the case, if anything. */
export function judge(job: Case, cuts: Cuts): string[] {
  const facts = new Facts(job, cuts);
  const forks = [...hasOneHistory(facts)];
  // The other rules take the history for granted.
  const problems = forks.length > 0 ? forks : RULES.flatMap((rule) => [...rule(facts)]);
  return [...new Set(problems)].map((problem) => `job ${job.id} (${job.seed}): ${problem}`);
}

class Facts {
  readonly nodes: Node[];
  /** A run that has lost its job may go on for a moment, so attempts count before times do. */
  readonly executions: Recorded<"step">[];
  readonly witnesses: Pick<Origin, "label" | "seen">[];
  readonly history: Outcome[];

  constructor(
    readonly job: Case,
    readonly cuts: Cuts,
  ) {
    this.nodes = nodesOf(job.program.root);
    this.executions = this.recorded("step").sort((a, b) => a.attempt - b.attempt || a.at - b.at);
    this.witnesses = [...this.executions, ...job.children];
    if (job.result) this.witnesses.push({ label: "the result", seen: JSON.parse(job.result) });
    this.history = this.witnesses.reduce<Outcome[]>(
      (longest, { seen }) => (seen.length > longest.length ? seen : longest),
      [],
    );
  }

  recorded<Kind extends Recorded["kind"]>(kind: Kind): Recorded<Kind>[] {
    const records = this.job.records.filter((record) => record.kind === kind);
    return records.sort((a, b) => a.at - b.at) as Recorded<Kind>[];
  }

  /** The node that makes the calls with this id. */
  node(id: number): Node {
    const node = this.nodes.find((node) => node.id === id) as Node;
    return isNativeRace(node) ? stepAfter(node) : node;
  }

  /** The outcomes in the history that are of one kind of node. */
  outcomes<Kind extends Node["kind"]>(kind: Kind): [Outcome, NodeOf<Kind>][] {
    const all = this.history.map((outcome) => [outcome, this.node(outcome.node)] as const);
    return all.filter(([, node]) => node.kind === kind) as [Outcome, NodeOf<Kind>][];
  }

  /** True if some step up to this execution had been started in the knowledge of that call's outcome. */
  wasActedOn(label: string, execution: Recorded<"step">): boolean {
    return this.executions
      .slice(0, this.executions.indexOf(execution) + 1)
      .some(({ seen }) => seen.some((outcome) => outcome.label === label));
  }

  /** The races whose outcome the handler has acted on, and which this call's branch did not win. */
  racesLostBy({ within }: Origin): string[] {
    const hasLost = ({ race, key }: Origin["within"][number]): boolean =>
      this.history.some(
        ({ label, ok, text }) => label === race && ok && JSON.parse(text).winner !== key,
      );
    return within.filter(hasLost).map(({ race }) => race);
  }
}

type Rule = (facts: Facts) => Iterable<string>;

const show = ({ label, ok, text }: Outcome) => `${label} ${ok ? "give" : "throw"} ${text}`;

function* hasOneHistory({ witnesses, history }: Facts) {
  for (const { label, seen } of witnesses) {
    const fork = seen.findIndex((outcome, place) => show(outcome) !== show(history[place]));
    if (fork < 0) continue;
    yield `${label} saw ${show(seen[fork])}, where another run saw ${show(history[fork])}`;
    return;
  }
}

function* stepsGiveWhatTheyDid(facts: Facts) {
  for (const [outcome, node] of facts.outcomes("step")) {
    const { label } = outcome;
    const last = facts.executions.findLast((execution) => execution.label === label);
    const rollsBack = node.transaction && node.fails > 0;
    if (!last && !rollsBack) yield `${label} has an outcome, and no effect`;
    else {
      const id = last?.id ?? "a transaction";
      const throws = !last || last.nth < node.fails;
      const text = throws ? errorText(stepError(label, id)) : JSON.stringify(stepValue(id));
      if (outcome.text !== text) yield `the handler saw ${show(outcome)}, and not ${text}`;
    }
  }
}

function* stepsRepeatOnlyIfCut(facts: Facts) {
  const latest = new Map<string, Recorded<"step">>();
  for (const execution of facts.executions) {
    const { label } = execution;
    const node = facts.node(execution.node) as NodeOf<"step">;
    const earlier = latest.get(label);
    latest.set(label, execution);
    if (node.transaction && (earlier || node.fails > 0)) yield `${label} committed too often`;
    else if (!earlier) continue;
    else if (facts.wasActedOn(label, execution)) yield `${label} ran again after it was acted on`;
    else if (!mayRepeat(facts, node, earlier, execution)) yield `${label} ran again with no cause`;
  }
}

function mayRepeat(
  facts: Facts,
  node: NodeOf<"step">,
  earlier: Recorded<"step">,
  later: Recorded<"step">,
): boolean {
  if (facts.cuts === "at any moment") return true;
  const threw = earlier.nth < node.fails;
  const mayHaveLost = earlier.within.length > 0;
  // A retry runs the steps that failed, and those that a failing `job.race` has cut off.
  if ((threw || mayHaveLost) && later.attempt > earlier.attempt) return true;
  const parks = facts.recorded("parked").filter(({ at }) => at > earlier.at);
  // A job parks only when its steps are stored, so no later cut can have caught this one.
  return [...facts.cuts, ...facts.recorded("cut")].some(
    ({ process, at }) =>
      process === earlier.process &&
      at < later.at &&
      (mayHaveLost || !parks.some((park) => park.at < at)),
  );
}

function* nativeRacesHaveOneWinner({ executions }: Facts) {
  const followers = new Map<string, string>();
  for (const { label } of executions) {
    const [race, winner] = label.split(">");
    if (winner === undefined) continue;
    if ((followers.get(race) ?? label) !== label)
      yield `both ${followers.get(race)} and ${label} were started`;
    followers.set(race, label);
  }
}

function* losersDoNothing(facts: Facts) {
  for (const execution of facts.executions) {
    const isKnown = (race: string) => facts.wasActedOn(race, execution);
    if (execution.late || facts.racesLostBy(execution).some(isKnown))
      yield `${execution.label} started after its branch had lost`;
  }
  for (const child of facts.job.children) {
    const isLeft = facts.job.status === "completed" && /pending|processing/.test(child.status);
    if (isLeft && facts.racesLostBy(child).length > 0)
      yield `a child of ${child.label} outlived its branch`;
  }
  for (const [race, node] of facts.outcomes("job.race")) {
    const rounds = race.label.slice(String(node.id).length);
    const { winner, value } = race.ok ? JSON.parse(race.text) : { winner: undefined, value: 0 };
    if (race.ok && JSON.stringify(value) !== JSON.stringify(branchValue(winner)))
      yield `the handler saw ${show(race)}, which that branch did not return`;
    for (const [place, part] of node.parts.entries()) {
      const outcome = facts.history.find(({ label }) => label === `${part.id}${rounds}`);
      if (
        branchKey(place) !== winner &&
        part.kind === "receive" &&
        outcome &&
        outcome.text !== "null"
      )
        yield `${outcome.label} took a message, and lost the race ${race.label}`;
    }
  }
}

function* messagesComeOnceAndInOrder(facts: Facts) {
  const counts = new Map<string, number>();
  for (const [outcome, node] of facts.outcomes("receive")) {
    if (outcome.text === "null" && node.timeout) continue;
    const { name, data } = JSON.parse(outcome.text) ?? {};
    const next = counts.get(name) ?? 0;
    if (data !== next) yield `the handler saw ${show(outcome)}, where message ${next} was next`;
    counts.set(name, next + 1);
  }
  // An abandoned `receive` may take a message after the handler's last effect.
  if (facts.job.status !== "completed" || facts.nodes.some(abandonsParts)) return;
  for (const message of SHARED_MESSAGES) {
    const unread = facts.job.unread.filter(({ name }) => name === message).map(({ data }) => data);
    if (unread.length > 0 && Math.min(...unread) !== (counts.get(message) ?? 0))
      yield `${counts.get(message) ?? 0} of "${message}" were received, and ${unread} are left`;
  }
}

function* childrenAreAddedOnce(facts: Facts) {
  const { children } = facts.job;
  for (const { label, node } of children) {
    const { fail } = facts.node(node) as NodeOf<"children">;
    const count = children.filter((child) => child.label === label).length;
    if (count !== fail.length) yield `${label} has ${count} children, and not ${fail.length}`;
  }
  for (const [outcome, { many, fail }] of facts.outcomes("children")) {
    const got = JSON.parse(outcome.text);
    // An error's text ends with the message of its cause, which is the child's own error.
    const single = outcome.ok ? { result: got } : { error: { message: got.at(-1) } };
    const each = many && outcome.ok ? got : [single];
    const isRight = (fails: boolean, place: number): boolean =>
      (fails ? each[place]?.error?.message : each[place]?.result) ===
      childValue(outcome.label, place);
    if (!fail.every(isRight)) yield `the handler saw ${show(outcome)}, which its children did not`;
  }
}

function* endsAsItShould(facts: Facts) {
  const { status, error } = facts.job;
  if (status === "completed") return;
  if (status !== "failed" || !error) yield `it is stuck as ${status}`;
  else if (isRefused(facts.job)) {
    if (!mayBeRefused(facts, error.message)) yield `it was refused: ${error.message}`;
  } else if (!mayFail(facts, error.message)) yield `it failed: ${error.message}`;
}

/** The guarantee allows two refusals, both of which name the step that they are about. */
function mayBeRefused({ nodes }: Facts, message: string): boolean {
  const [, id, winner] = /step "(-?\d+)[\d.]*(?:>([^"]*))?"/.exec(message) ?? [];
  // A `receive` that has lost inside a helper, or to a helper, cannot be told from a listener.
  if (message.includes("took the message")) {
    const isHelper = (part: Node) => !("chained" in part && part.chained);
    const races = nodes.filter((node) => abandonsParts(node) && node.parts.some(isHelper));
    return races.flatMap(nodesOf).some((node) => node.id === Number(id));
  }
  // A replay cannot hold back a racer that had only a plain await left when another racer won.
  const race = nodes.find((node) => node.id === Number(id));
  if (!race || !isNativeRace(race)) return false;
  return race.parts.some((part, place) => String(place) !== winner && endsOnPause(part));
}

/** A job fails for good by an error that would come every time, or one that was acted on. */
function mayFail(facts: Facts, message: string): boolean {
  const lastThrow = facts.recorded("threw").findLast(({ text }) => JSON.parse(text)[2] === message);
  // The handler does not wait for that record, so a kill may take it. The error must still be the program's.
  if (!lastThrow) return /^Declined in |"program-child"\) failed|^A read failed/.test(message);
  const place = lastThrow.seen.findIndex(({ text }) => text === lastThrow.text);
  if (place < 0) return false;
  const node = facts.node(lastThrow.seen[place].node);
  const recurs = node.kind === "children" || (node.kind === "step" && node.fails === ALWAYS);
  return recurs || place < lastThrow.actedOn;
}

const RULES: Rule[] = [
  stepsGiveWhatTheyDid,
  stepsRepeatOnlyIfCut,
  nativeRacesHaveOneWinner,
  losersDoNothing,
  messagesComeOnceAndInOrder,
  childrenAreAddedOnce,
  endsAsItShould,
];
